"""What the node keeps: tables, the file spool, and the queue of durable tasks."""
