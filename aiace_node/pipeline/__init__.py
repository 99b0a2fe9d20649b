"""Durable tasks (segment, deliver, measure) and what an administrator can do to them."""
