"""The side that faces servers. It sends each request in the era that its server speaks."""
