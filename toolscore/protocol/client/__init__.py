"""The edge that faces servers: requests become messages of the era that the server speaks."""
