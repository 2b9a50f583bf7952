"""What to send and when: prompts, workloads and load shapes. None of it runs on the timed path."""
