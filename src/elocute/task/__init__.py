"""What a task is: to the commands, to the engine, and to whoever writes one."""
