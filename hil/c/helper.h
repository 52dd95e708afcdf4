#ifndef HIL_HELPER_H
#define HIL_HELPER_H

/* Serves the requests that block (files, timed pauses) on `fd`, in a child of the hub. */
void run_helper(int fd);

#endif
