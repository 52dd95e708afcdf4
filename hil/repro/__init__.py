"""From a failed test to a C program that shows the same failure, with no need of hil."""
