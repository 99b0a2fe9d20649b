"""Which series get which model, under which names, and where the result goes."""
