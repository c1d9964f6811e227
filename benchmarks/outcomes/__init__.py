"""How often the gateway is right about who caused a real server's failure."""
