"""An ordinary FastAPI application. It knows nothing of ToolScore."""

from fastapi import FastAPI, HTTPException

app = FastAPI(title="Shop")
PRICES = {"tea": 3.5, "coffee": 4.0}


@app.get("/items/{name}", operation_id="get_item")
def get_item(name: str, quantity: int = 1) -> dict[str, float]:
    """Get the price of an item."""
    if name not in PRICES:
        raise HTTPException(404, f"We sell {' and '.join(PRICES)}.")
    return {"total": PRICES[name] * quantity}
