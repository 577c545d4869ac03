"""Running a user's command as a mapper, combiner or reducer."""
