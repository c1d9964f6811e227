"""What the servers offer, under the names that agents see."""
