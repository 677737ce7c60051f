"""What the phases share: the job, its agent calls, its checks and its repairs."""
