"""A FastAPI application that tells what it was sent."""

from typing import Annotated, Literal

from fastapi import Body, Cookie, Depends, FastAPI, Form, Header, HTTPException, Query, Request, Response, UploadFile
from fastapi.responses import RedirectResponse
from fastapi.security import APIKeyHeader
from pydantic import BaseModel, Field

KEY = "the-apis-own-key"


def check_key(key: Annotated[str, Depends(APIKeyHeader(name="X-Key"))]):
    if key != KEY:
        raise HTTPException(401, f"{key} is not a key")


app = FastAPI(dependencies=[Depends(check_key)], generate_unique_id_function=lambda route: route.name)


class Part(BaseModel):
    name: str = Field(description="What it is called.")
    weight: float | None = None
    parts: list["Part"] = []


@app.get("/shelves/{shelf}/items/{number}", tags=["stock"])
def find(
    shelf: str,
    number: int,
    colour: Annotated[list[Literal["red", "blue"]] | None, Query(description="Any of these.")] = None,
    x_note: Annotated[str | None, Header()] = None,
    visit: Annotated[str | None, Cookie()] = None,
):
    """Find an item on a shelf."""
    return {"shelf": shelf, "number": number, "colour": colour, "note": x_note, "visit": visit}


@app.post("/parts", tags=["stock"])
def add_part(part: Part):
    return part


@app.put("/totals", tags=["books"])
def total(amounts: Annotated[list[int], Body()]):
    return sum(amounts)


@app.post("/signatures", tags=["books"])
def sign(name: Annotated[str, Form()], age: Annotated[int, Form()] = 0):
    return {"name": name, "age": age}


@app.post("/uploads", tags=["books"])
async def upload(file: UploadFile, title: Annotated[str, Form()]):
    return {"title": title, "filename": file.filename, "bytes": list(await file.read())}


@app.delete("/status/{code}")
def answer_with(code: int, request: Request):
    return Response(
        None if code == 204 else f"said to {request.headers['x-key']}", code, {"set-cookie": "visit=theirs"}
    )


@app.get("/go")
def go(to: str):
    return RedirectResponse(to)
