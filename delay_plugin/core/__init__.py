"""The decision core: records and a time go in, a batch to commit comes out. It does no I/O of its own."""
