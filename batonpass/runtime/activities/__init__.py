"""The engine's activities, one to a file. All I/O and all of users' code runs here."""
