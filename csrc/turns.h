/* Threads that come back from native code take the GIL in turns.

   A loader's thread holds the GIL for 20 us or so. Another that asks for it meanwhile is put to sleep, and waking it takes
   longer than that. So it first spins here, for a moment. This is only a hint: the GIL itself still does the locking. */
#ifndef FASTVISION_TURNS_H
#define FASTVISION_TURNS_H

/* Before taking the GIL. */
void await_turn(void);

/* After releasing it. A turn that nobody ends, as its thread has gone on to other work, runs out. */
void end_turn(void);

#endif
