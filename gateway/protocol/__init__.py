"""A2A itself, free of I/O, clocks, logging and configuration: values go in and values come out."""
