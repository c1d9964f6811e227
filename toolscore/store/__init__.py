"""What lasts between launches: the home folder and the database in it."""
