"""What every layer needs and none owns: errors, time, tasks, file locks and text as people save it."""
