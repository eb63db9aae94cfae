"""Provisions a namespace in this process, and logs in as its roles."""

from fabric.broker.solace import Semp, provisioning
from fabric.broker.solace.layout import Layout
from fabric.broker.topics import Topics

PASSWORD = "correct-horse"


async def provision(solace, namespace, **options):
    layout = Layout(Topics(namespace), "default", **options)
    passwords = dict.fromkeys(map(layout.username, layout.logins), PASSWORD)
    async with Semp(solace.admin, solace.vpn) as semp:
        for step in provisioning.plan(layout.items(), await provisioning.survey(semp, layout.items())):
            await provisioning.apply(semp, step, passwords)
    return layout


def login(namespace, role):
    return {"username": f"{namespace}.{role}", "password": PASSWORD}
