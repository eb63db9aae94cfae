"""An app whose handler does what the order's name says."""

import asyncio
import subprocess
from pathlib import Path

import fabric

shop = fabric.load_proto("shop.proto")
app = fabric.App()


@app.processor
async def sell(order: shop.Order, ctx: fabric.Context) -> shop.Receipt:
    print("selling")
    if order.item_name == "thé":
        subprocess.run(["echo", "in a child"], check=True)
    if order.item_name.startswith("broken") and not Path("mended").exists():
        raise fabric.Permanent(f"no {order.item_name} today")
    if order.item_name == "held":
        await ctx.progress("holding", fraction=0.5)
        while not Path("released").exists():
            await asyncio.sleep(0.01)
    return shop.Receipt(item_name=order.item_name, total=3 * order.quantity)
