"""A FastAPI route that validates a body and makes one write, on jobledger's own libraries."""

import json
import os
import uuid
from contextlib import asynccontextmanager

import asyncpg
import redis.asyncio
from fastapi import FastAPI
from pydantic import BaseModel

URL = os.environ["URL"]


class Body(BaseModel):
    job: str
    params: dict


@asynccontextmanager
async def lifespan(app):
    if URL.startswith("redis"):
        app.state.write = redis.asyncio.from_url(URL).set
    else:
        pool = await asyncpg.create_pool(URL)
        await pool.execute(
            "DROP TABLE IF EXISTS bare; CREATE TABLE bare (id text PRIMARY KEY, body text)"
        )
        app.state.write = lambda *row: pool.execute("INSERT INTO bare VALUES ($1, $2)", *row)
    yield


app = FastAPI(lifespan=lifespan)


@app.post("/v1/runs", status_code=202)
async def submit(body: Body):
    id = uuid.uuid4().hex
    await app.state.write(id, json.dumps({"job": body.job, "params": body.params}))
    return {"id": id}
