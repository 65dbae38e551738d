/* Runs a translated kernel: one block at a time, and within it one thread at a time, each until it has to wait.
 *
 * A "round" gives each runnable lane of one warp a turn, then releases the warp operations that are complete.
 */
#include "runtime.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FORWARD, REVERSE, SHUFFLE };
enum { VARIABLE_SHIFT = 20, LOOPS_PER_TURN = 4096, SECTOR_BYTES = 32, SEEN_SECTOR_SLOTS = 1 << 18 };

typedef struct {
    Range range;           /* the array that this instruction touched last, which it will likely touch again */
    u64 turn, round;       /* when the two counts below were last reset */
    u32 visits, most_visits;
} Site;

Launch launch;
Barrier barrier;
u32 block_x, block_y;

static jmp_buf on_fault;
static Site *sites;
static Warp warps[32];
static u32 n_warps;
static u8 *threads, *shared;
static u64 thread_bytes, random_state, turn, round_number, n_long_turns;

static Thread *thread_at(u32 index) { return (Thread *)(threads + index * thread_bytes); }
static Thread *lane_of(Warp *warp, u32 lane) { return thread_at((warp - warps) * 32 + lane); }

void fail(Thread *t, s64 site, const char *format, ...) {
    va_list values;
    va_start(values, format);
    int used = snprintf(launch.fault, sizeof launch.fault, "block (%u, %u), thread %u: ", block_x, block_y, t->index);
    vsnprintf(launch.fault + used, sizeof launch.fault - used, format, values);
    va_end(values);
    launch.fault_site = site;
    longjmp(on_fault, 1);
}

static u64 mix(u64 x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
}

static u64 next_random(void) { return mix(random_state += 0x9E3779B97F4A7C15); }

/* ---- Counting. Within a round, the lanes' k-th visits to an instruction count as one warp instruction. ---- */

static u32 visit(Site *site) {
    if (site->turn != turn) site->turn = turn, site->visits = 0;
    if (site->round != round_number) site->round = round_number, site->most_visits = 0;
    return ++site->visits;
}

void count_instructions(u32 site, u32 n_instructions) {
    launch.counts->thread_instructions += n_instructions;
    if (visit(sites + site) > sites[site].most_visits) {
        sites[site].most_visits++;
        launch.counts->warp_instructions += n_instructions;
    }
}

static void count_sector(u64 address, u32 site) {
    static u64 seen[SEEN_SECTOR_SLOTS]; /* a collision can only count a sector twice, and is rare */
    u64 access = mix(mix(round_number) ^ ((u64)site << 32 | visit(sites + site)));
    u64 key = mix(access ^ address / SECTOR_BYTES);
    launch.counts->sectors += seen[key % SEEN_SECTOR_SLOTS] != key;
    seen[key % SEEN_SECTOR_SLOTS] = key;
}

void count_atomic(void *pointer) {
    int is_shared = (u64)((u8 *)pointer - shared) < launch.shared_bytes;
    launch.counts->shared_atomics += is_shared;
    launch.counts->global_atomics += !is_shared;
}

/* ---- Memory ---- */

static int holds(Range range, u64 address, u32 n_bytes) {
    return address - range.start < range.n_bytes && address - range.start + n_bytes <= range.n_bytes;
}

static __attribute__((noinline)) Range find_range(Thread *t, u64 address, u32 n_bytes, u32 site) {
    Range nearest = {0, 0};
    u64 least_gap = UINT64_MAX;
    for (Range *range = launch.ranges; range < launch.ranges + launch.n_ranges; range++) {
        if (holds(*range, address, n_bytes)) return *range;
        u64 gap = address < range->start ? range->start - address : address + n_bytes - range->start - range->n_bytes;
        if (gap < least_gap) least_gap = gap, nearest = *range;
    }
    fail(t, site, "out-of-bounds global access, at byte %lld of the nearest array, which has %lld",
         (long long)(address - nearest.start), (long long)nearest.n_bytes);
}

void *global_at(Thread *t, u64 address, u32 n_bytes, u32 site) {
    if (!holds(sites[site].range, address, n_bytes)) sites[site].range = find_range(t, address, n_bytes, site);
    if (address & (n_bytes - 1)) fail(t, site, "misaligned global access");
    if (launch.counts) count_sector(address, site);
    return (void *)address;
}

INLINE u64 variable_offset(Thread *t, u32 address, u32 n_bytes, u32 site, u64 is_shared) {
    const char *space = is_shared ? "shared" : "local";
    u32 number = (address >> VARIABLE_SHIFT) - 1, offset = address & ((1 << VARIABLE_SHIFT) - 1);
    if (number >= launch.n_variables || launch.variables[number].is_shared != is_shared)
        fail(t, site, "out-of-bounds %s access", space);
    Variable *variable = launch.variables + number;
    if (offset + n_bytes > variable->n_bytes)
        fail(t, site, "out-of-bounds %s access, at byte %u of an array that has %u", space, offset,
             (u32)variable->n_bytes);
    if (offset & (n_bytes - 1)) fail(t, site, "misaligned %s access", space);
    return variable->offset + offset;
}

void *shared_at(Thread *t, u32 address, u32 n_bytes, u32 site) {
    return shared + variable_offset(t, address, n_bytes, site, 1);
}

void *local_at(Thread *t, u32 address, u32 n_bytes, u32 site) {
    return t->local + variable_offset(t, address, n_bytes, site, 0);
}

void *generic_at(Thread *t, u64 address, u32 n_bytes, u32 site) {
    if (address >> 32 == SHARED_WINDOW >> 32) return shared_at(t, address, n_bytes, site);
    if (address >> 32 == LOCAL_WINDOW >> 32) return local_at(t, address, n_bytes, site);
    return global_at(t, address, n_bytes, site);
}

/* ---- Waiting ---- */

static void suspend(Thread *t, u32 site) {
    t->warp->runnable &= ~(1u << t->lane);
    t->site = site;
}

void exit_thread(Thread *t) {
    suspend(t, 0);
    t->warp->live &= ~(1u << t->lane);
}

void wait_for_block(Thread *t, u32 vote, u32 site) {
    suspend(t, site);
    t->warp->at_barrier |= 1u << t->lane;
    barrier.n_true_so_far += vote;
}

void wait_for_lanes(Thread *t, u32 mask, u64 offered, u32 meeting_place, u32 site) {
    Warp *warp = t->warp;
    u32 lane = t->lane;
    if (!(mask >> lane & 1)) fail(t, site, "mask %08x of a warp operation leaves out the lane itself", mask);
    suspend(t, site);
    t->mask = mask;
    warp->meeting[lane] = (u64)meeting_place << 32 | mask;
    warp->offered[lane] = offered;
    warp->offered_votes = (warp->offered_votes & ~(1u << lane)) | (u32)(offered & 1) << lane;
}

void wait_for_convergence(Thread *t, u32 site) {
    suspend(t, site);
    t->warp->converging |= 1u << t->lane;
}

u64 shown_by(Thread *t, u32 lane) { return peers(t) >> lane & 1 ? t->warp->shown[lane] : POISON; }

static u32 lanes_holding(const u64 values[32], u64 wanted) {
    u32 lanes = 0;
    for (int lane = 0; lane < 32; lane++) lanes |= (u32)(values[lane] == wanted) << lane;
    return lanes;
}

u32 matching_lanes(Thread *t) { return peers(t) & lanes_holding(t->warp->shown, t->warp->shown[t->lane]); }

static u32 at_warp_operation(Warp *warp) {
    return warp->live & ~(warp->runnable | warp->at_barrier | warp->converging);
}

/* `activemask` sees the most lanes that it could: all that reach it before the rest of the warp has to wait. */
static u32 release_converged(Warp *warp) {
    u32 first_site = UINT32_MAX, lanes = 0;
    FOR_EACH_LANE(lane, warp->converging) first_site = MIN(first_site, lane_of(warp, lane)->site);
    FOR_EACH_LANE(lane, warp->converging) lanes |= (u32)(lane_of(warp, lane)->site == first_site) << lane;
    warp->converging &= ~lanes;
    return lanes;
}

static void release_lanes(Warp *warp) {
    u32 released = 0;
    for (u32 waiting = at_warp_operation(warp); waiting;) {
        u64 meeting = warp->meeting[__builtin_ctz(waiting)];
        u32 present = waiting & lanes_holding(warp->meeting, meeting);
        if (present == ((u32)meeting & warp->live)) released |= present;
        waiting &= ~present;
    }
    if (!released && !warp->runnable) released = release_converged(warp);
    memcpy(warp->shown, warp->offered, sizeof warp->shown);
    warp->shown_votes = warp->offered_votes;
    warp->released = released;
    warp->runnable |= released;
}

static void report_stuck_lane(Warp *warp) {
    Thread *t = lane_of(warp, __builtin_ctz(at_warp_operation(warp)));
    u32 present = at_warp_operation(warp) & lanes_holding(warp->meeting, warp->meeting[t->lane]);
    Thread *absent = lane_of(warp, __builtin_ctz(t->mask & warp->live & ~present));
    fail(t, t->site, "deadlock: mask %08x names lane %u, which waits elsewhere (at site %u)", t->mask, absent->lane,
         absent->site);
}

/* Call when no thread can run. Returns whether any is left. As on a GPU, exited threads are not waited for. */
static int release_barrier(void) {
    Thread *first = NULL;
    barrier = (Barrier){.n_true = barrier.n_true_so_far};
    for (Warp *warp = warps; warp < warps + n_warps; warp++) {
        if (at_warp_operation(warp)) report_stuck_lane(warp);
        FOR_EACH_LANE(lane, warp->at_barrier) {
            Thread *t = lane_of(warp, lane);
            if (!first) first = t;
            if (t->site != first->site)
                fail(t, t->site, "deadlock: thread %u waits at another barrier (at site %u)", first->index,
                     first->site);
            barrier.n_threads++;
        }
        warp->runnable = warp->at_barrier;
        warp->at_barrier = 0;
    }
    return first != NULL;
}

/* ---- Scheduling ---- */

static void fill_in_order(u32 *items, u32 count) {
    for (u32 i = 0; i < count; i++) {
        u32 other = launch.order == SHUFFLE ? next_random() % (i + 1) : i;
        items[i] = items[other];
        items[other] = launch.order == REVERSE ? count - 1 - i : i;
    }
}

/* A turn is cut short after many loops, so that a thread that spins on a flag lets its writer run. Returns 1 if so. */
static int take_turn(Thread *t, Warp *warp, u32 bit) {
    turn++;
    for (int loops = 0; loops < LOOPS_PER_TURN; loops++) {
        t->resume(t);
        if (!(warp->runnable & bit)) return 0;
    }
    n_long_turns++;
    return 1;
}

static int run_round(Warp *warp) {
    /* Any odd step visits all 32 lanes. */
    u64 choice = launch.order == SHUFFLE ? next_random() : launch.order == REVERSE ? ~0ULL : 0;
    u32 lane = choice, step = choice >> 32 | 1;
    u8 *first = (u8 *)lane_of(warp, 0);
    int cut_short = 0;
    round_number++;
    for (int i = 0; i < 32; i++, lane += step)
        if (warp->runnable >> lane % 32 & 1)
            cut_short |= take_turn((Thread *)(first + lane % 32 * thread_bytes), warp, 1u << lane % 32);
    release_lanes(warp);
    return cut_short;
}

static void start_block(void) {
    memset(shared, (u8)POISON, launch.shared_bytes);
    for (u32 i = 0; i < launch.block_size; i++) {
        Thread *t = thread_at(i);
        t->resume = kernel.start;
        for (u32 r = 0; r < kernel.n_poisoned; r++) t->registers[r] = POISON;
        if (launch.local_bytes) memset(t->local, (u8)POISON, launch.local_bytes);
    }
    for (u32 w = 0; w < n_warps; w++) {
        warps[w].live = warps[w].runnable = low_bits(MIN(32, launch.block_size - 32 * w));
        warps[w].at_barrier = warps[w].converging = 0;
    }
    barrier = (Barrier){0};
    n_long_turns = 0;
}

/* Each warp runs all the way to the next barrier before another starts, which is what exposes a missing one.
 * Half the time, the shuffled order interleaves the warps' rounds instead. */
static void run_block(void) {
    u64 first_turn = turn;
    u32 order[32] = {0};
    start_block();
    do {
        int interleave = launch.order == SHUFFLE && next_random() & 1, unfinished;
        do {
            unfinished = 0;
            fill_in_order(order, n_warps);
            for (u32 i = 0; i < n_warps; i++) {
                Warp *warp = warps + order[i];
                for (int pause = 0; warp->runnable && !pause;) {
                    if (turn - first_turn + n_long_turns * LOOPS_PER_TURN > launch.max_turns)
                        fail(lane_of(warp, __builtin_ctz(warp->runnable)), -1, "deadlock or endless loop");
                    pause = run_round(warp) || interleave;
                }
                unfinished |= warp->runnable != 0;
            }
        } while (unfinished);
    } while (release_barrier());
}

static void run_blocks(u32 *blocks, u64 n_blocks) {
    for (u32 i = 0; i < launch.block_size; i++) {
        Thread *t = thread_at(i);
        *t = (Thread){.warp = warps + i / 32, .index = i, .lane = i % 32};
        t->local = (u8 *)t + thread_bytes - launch.local_bytes;
    }
    fill_in_order(blocks, n_blocks);
    for (u64 i = 0; i < n_blocks; i++) {
        block_x = blocks[i] % launch.grid_x;
        block_y = blocks[i] / launch.grid_x;
        run_block();
    }
}

/* Leaves a message in `request->fault` if the kernel went wrong. */
__attribute__((visibility("default"))) void run_grid(Launch *request) {
    launch = *request;
    random_state = launch.seed;
    n_warps = (launch.block_size + 31) / 32;
    /* An odd number of cache lines, so that the same register of different threads falls in different cache sets. */
    thread_bytes = ((sizeof(Thread) + 8 * kernel.n_registers + launch.local_bytes + 63) / 64 | 1) * 64;
    threads = malloc(launch.block_size * thread_bytes);
    shared = malloc(launch.shared_bytes + 1);
    sites = calloc(kernel.n_sites, sizeof(Site));
    u32 *blocks = calloc(launch.grid_x * launch.grid_y, sizeof(u32));

    if (!threads || !shared || !sites || !blocks) strcpy(launch.fault, "the host is out of memory");
    else if (!setjmp(on_fault)) run_blocks(blocks, launch.grid_x * launch.grid_y);

    free(threads), free(shared), free(sites), free(blocks);
    *request = launch;
}
