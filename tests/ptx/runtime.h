/* What a translated kernel and the runtime share. A "site" is an instruction's position in the program. */
#pragma once
#include "arithmetic.h"
#pragma GCC visibility push(hidden)

#define SEGMENT static __attribute__((noinline)) void
#define FOR_EACH_LANE(lane, lanes) \
    for (u32 left_ = (lanes), lane; left_ && (lane = __builtin_ctz(left_), 1); left_ &= left_ - 1)

/* Generic addresses of shared and local memory, far above any host pointer. */
#define SHARED_WINDOW (1ULL << 60)
#define LOCAL_WINDOW (1ULL << 61)

/* The CUDA guide lets different syncwarp calls meet. Every other wait must be met at the same instruction. */
#define ANY_SYNCWARP 0xFFFFFFFFu

typedef struct {
    u32 live, runnable, at_barrier, converging; /* a bit per lane; any other live lane is at a warp operation */
    u32 released;                               /* the lanes whose wait ended most recently */
    u32 offered_votes, shown_votes;
    u64 meeting[32];            /* the site and mask that each lane waits with */
    u64 offered[32], shown[32]; /* copied on release, as a lane may offer again before its peers have read */
} Warp;

typedef struct Thread {
    void (*resume)(struct Thread *);
    Warp *warp;
    u8 *local;
    u32 index, lane, site, mask;
    u64 registers[];
} Thread;

typedef struct {
    void (*start)(Thread *);
    u32 n_registers, n_poisoned, n_sites;
} Kernel;

/* launch.py mirrors the next four. */
typedef struct { u64 start, n_bytes; } Range;
typedef struct { u64 is_shared, offset, n_bytes; } Variable;
typedef struct { u64 warp_instructions, thread_instructions, sectors, global_atomics, shared_atomics; } Counts;
typedef struct {
    u64 *parameters;
    Range *ranges; /* the module's own data, then the arrays passed in */
    Variable *variables;
    Counts *counts; /* null unless counting */
    u64 n_ranges, n_variables, shared_bytes, dynamic_shared_bytes, local_bytes;
    u64 grid_x, grid_y, block_size, order, seed, max_turns;
    s64 fault_site;
    char fault[256];
} Launch;

typedef struct { u32 n_threads, n_true, n_true_so_far; } Barrier;

extern const Kernel kernel;
extern Launch launch;
extern Barrier barrier;
extern u32 block_x, block_y;

#define parameter(index) ((u64)(launch.parameters + (index)))
#define module_address(index) (launch.ranges[index].start)

void fail(Thread *t, s64 site, const char *format, ...) __attribute__((noreturn, cold));

void *global_at(Thread *t, u64 address, u32 n_bytes, u32 site);
void *shared_at(Thread *t, u32 address, u32 n_bytes, u32 site);
void *local_at(Thread *t, u32 address, u32 n_bytes, u32 site);
void *generic_at(Thread *t, u64 address, u32 n_bytes, u32 site);

void exit_thread(Thread *t);
void wait_for_block(Thread *t, u32 vote, u32 site);
void wait_for_lanes(Thread *t, u32 mask, u64 offered, u32 meeting_place, u32 site);
void wait_for_convergence(Thread *t, u32 site);

/* What a thread learns from the warp operation that it has just left. */
INLINE u32 peers(Thread *t) { return t->mask & t->warp->released; }
INLINE u32 ballot(Thread *t) { return peers(t) & t->warp->shown_votes; }
u64 shown_by(Thread *t, u32 lane);
u32 matching_lanes(Thread *t);

void count_instructions(u32 site, u32 n_instructions);
void count_atomic(void *pointer);
#ifdef COUNTING
#define COUNT_INSTRUCTIONS count_instructions
#define COUNT_ATOMIC count_atomic
#else
#define COUNT_INSTRUCTIONS(site, n_instructions)
#define COUNT_ATOMIC(pointer)
#endif

#pragma GCC visibility pop
