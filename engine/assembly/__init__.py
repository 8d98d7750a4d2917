"""From routines to the steps of a plan: their buffers, what runs only once, and what shares a launch."""
