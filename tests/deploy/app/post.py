"""Stamps each parcel with who handled it, as a mounted file and a variable say."""

import asyncio
import os
from pathlib import Path

import fabric

parcels = fabric.load_proto("parcels.proto")
app = fabric.App()
STAGE = Path(os.environ["STAGE_FILE"]).read_text()


@app.processor
async def stamp(parcel: parcels.Parcel) -> parcels.Stamp:
    await asyncio.sleep(0.2)  # So that a replica which is stopped has work in hand.
    return parcels.Stamp(label=parcel.label, stage=STAGE, version=os.environ["VERSION"])
