/* A pool of threads for large kernels. Callers cut their work into tasks whose number does not
 * depend on the number of threads, so neither do the results. */
#define _GNU_SOURCE
#include "kernels.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

enum { MAX_THREADS = 256 };
/* A worker spins for the next job this long before it sleeps, which keeps it awake between the
 * steps of a loop. Any longer would take cores from BLAS, whose own threads spin. */
static const double SPIN_SECONDS = 100e-6;

/* A range of tasks. Each thread starts on its own range, whose data its cache may hold from the
 * last job, and then steals from the others. */
typedef struct {
    _Alignas(64) _Atomic int64_t next;
    int64_t end;
} part;

typedef struct {
    pthread_t thread;
    long id; /* the thread's id in Linux */
} worker;

/* threadpoolctl knows the library by this symbol. */
__attribute__((visibility("default"))) const char hatchgrad_thread_pool = 0;

static struct {
    pthread_mutex_t lock; /* only for sleeping */
    pthread_cond_t work, done;
    _Atomic int n_threads; /* the caller included; 0 until first asked */
    _Atomic int default_limit; /* 0 if there is none */
    int n_workers;
    worker workers[MAX_THREADS];
    _Atomic int n_asleep;
    _Atomic bool is_taken, caller_sleeps, is_stopping;
    _Atomic double last_job; /* the time when the last job ended that could use the threads */
    /* The current job's number while workers may join, or 0. */
    _Alignas(64) _Atomic uint64_t open_job;
    _Atomic int n_inside;
    uint64_t n_jobs;
    int n_parts;
    hg_task task;
    void *context;
    fenv_t environment; /* the caller's rounding and flush-to-zero, which are per thread */
    part parts[MAX_THREADS];
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .work = PTHREAD_COND_INITIALIZER,
          .done = PTHREAD_COND_INITIALIZER};

static int default_threads(void)
{
    long count = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        count = CPU_COUNT(&allowed);
#endif
    const char *setting = getenv("OMP_NUM_THREADS");
    long asked = setting ? strtol(setting, NULL, 10) : 0;
    count = asked > 0 && asked < count ? asked : count;
    count = pool.default_limit > 0 && pool.default_limit < count ? pool.default_limit : count;
    return count < 1 ? 1 : count > MAX_THREADS ? MAX_THREADS : (int)count;
}

int32_t hg_thread_count(void)
{
    if (!pool.n_threads)
        atomic_compare_exchange_strong(&pool.n_threads, &(int){0}, default_threads());
    return pool.n_threads;
}

void hg_limit_default_threads(int32_t count) { pool.default_limit = count; }

void hg_set_thread_count(int32_t count)
{
    pool.n_threads = count > MAX_THREADS ? MAX_THREADS : count;
}

double hg_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void take_tasks(int own)
{
    for (int i = 0; i < pool.n_parts; i++) {
        part *from = &pool.parts[(own + i) % pool.n_parts];
        for (int64_t index; (index = atomic_fetch_add(&from->next, 1)) < from->end;)
            pool.task(pool.context, index);
    }
}

static uint64_t job_after(uint64_t last)
{
    const uint64_t job = pool.open_job;
    return job == last ? 0 : job;
}

static uint64_t wait_for_job(uint64_t last, bool may_spin)
{
    uint64_t job;
    for (const double start = hg_now(); may_spin && hg_now() - start < SPIN_SECONDS;) {
        if ((job = job_after(last)))
            return job;
        sched_yield();
    }
    pthread_mutex_lock(&pool.lock);
    pool.n_asleep++;
    if (!(job = job_after(last)) && !pool.is_stopping)
        pthread_cond_wait(&pool.work, &pool.lock);
    pool.n_asleep--;
    pthread_mutex_unlock(&pool.lock);
    return job;
}

static void *serve(void *argument)
{
    const int own = (int)(intptr_t)argument;
#ifdef __linux__
    pool.workers[own].id = syscall(SYS_gettid);
#endif
    for (uint64_t last = 0; !pool.is_stopping;) {
        const uint64_t job = wait_for_job(last, own < pool.n_threads);
        if (!job)
            continue;
        last = job;
        /* The caller closes the job and then counts those inside, so either it sees this worker, or
         * this worker sees that the job is closed. */
        pool.n_inside++;
        if (pool.open_job == job && own < pool.n_parts) {
            fesetenv(&pool.environment);
            take_tasks(own);
        }
        if (--pool.n_inside == 0 && pool.caller_sleeps) {
            pthread_mutex_lock(&pool.lock);
            pthread_cond_signal(&pool.done);
            pthread_mutex_unlock(&pool.lock);
        }
    }
    return NULL;
}

/* Workers block all signals, so that Ctrl-C reaches a thread that can act on it. */
static void start_workers(int wanted)
{
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (; pool.n_workers < wanted; pool.n_workers++) {
        const intptr_t own = pool.n_workers + 1; /* the caller is 0 */
        if (pthread_create(&pool.workers[own].thread, NULL, serve, (void *)own) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void open_job(int n_parts, int64_t n_tasks, hg_task task, void *context)
{
    if (pool.n_workers < n_parts - 1)
        start_workers(n_parts - 1);
    pool.task = task;
    pool.context = context;
    fegetenv(&pool.environment);
    pool.n_parts = n_parts;
    for (int i = 0; i < n_parts; i++) {
        atomic_store_explicit(&pool.parts[i].next, n_tasks * i / n_parts, memory_order_relaxed);
        pool.parts[i].end = n_tasks * (i + 1) / n_parts;
    }
    pool.open_job = ++pool.n_jobs;
    if (pool.n_asleep > 0) {
        pthread_mutex_lock(&pool.lock);
        pthread_cond_broadcast(&pool.work);
        pthread_mutex_unlock(&pool.lock);
    }
}

static void close_job(void)
{
    pool.open_job = 0;
    for (const double start = hg_now(); pool.n_inside > 0 && hg_now() - start < SPIN_SECONDS;)
        continue;
    if (pool.n_inside == 0)
        return;
    pthread_mutex_lock(&pool.lock);
    pool.caller_sleeps = true;
    while (pool.n_inside > 0)
        pthread_cond_wait(&pool.done, &pool.lock);
    pool.caller_sleeps = false;
    pthread_mutex_unlock(&pool.lock);
}

static void run_alone(int64_t n_tasks, hg_task task, void *context)
{
    for (int64_t index = 0; index < n_tasks; index++)
        task(context, index);
}

void hg_parallel(int64_t n_tasks, hg_task task, void *context)
{
    const int n_threads = n_tasks < 2 ? 1 : hg_thread_count();
    if (n_threads < 2 || atomic_exchange(&pool.is_taken, true)) {
        run_alone(n_tasks, task, context);
        return;
    }
    open_job(n_tasks < n_threads ? (int)n_tasks : n_threads, n_tasks, task, context);
    take_tasks(0);
    close_job();
    pool.last_job = hg_now();
    pool.is_taken = false;
}

void hg_parallel_briefly(int64_t n_tasks, hg_task task, void *context)
{
    if (n_tasks < 2 || pool.is_taken) {
        run_alone(n_tasks, task, context);
    } else if (hg_now() - pool.last_job < SPIN_SECONDS) {
        hg_parallel(n_tasks, task, context);
    } else {
        run_alone(n_tasks, task, context);
        pool.last_job = hg_now();
    }
}

static void wait_until_gone(const worker *w)
{
    pthread_join(w->thread, NULL);
#ifdef __linux__ /* Linux still counts a thread for a moment after pthread_join */
    while (syscall(SYS_tgkill, getpid(), w->id, 0) == 0)
        sched_yield();
#endif
}

/* Stops the workers before a fork, since Python warns of a fork in a process that has threads. The
 * next job starts them again. */
static void stop_idle_workers(void)
{
    if (atomic_exchange(&pool.is_taken, true))
        return;
    pthread_mutex_lock(&pool.lock);
    pool.is_stopping = true;
    pthread_cond_broadcast(&pool.work);
    pthread_mutex_unlock(&pool.lock);
    for (; pool.n_workers > 0; pool.n_workers--)
        wait_until_gone(&pool.workers[pool.n_workers]);
    pool.is_stopping = false;
    pool.is_taken = false;
}

/* The child of a fork has no workers, and nobody in it holds the lock. */
static void forget_workers(void)
{
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.work, NULL);
    pthread_cond_init(&pool.done, NULL);
    pool.n_workers = 0;
    pool.n_asleep = 0;
    pool.n_inside = 0;
    pool.open_job = 0;
    pool.is_taken = false;
    pool.caller_sleeps = false;
    pool.is_stopping = false;
}

__attribute__((constructor)) static void install_fork_handler(void)
{
    pthread_atfork(stop_idle_workers, NULL, forget_workers);
}
