"""Job definitions: functions and commands, their parameters and their options."""
