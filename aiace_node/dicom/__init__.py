"""CT series and RT structure sets: checking, reading and writing. No network, no database."""
