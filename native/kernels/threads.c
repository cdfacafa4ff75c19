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
#include <unistd.h>

enum { MAX_THREADS = 256 };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t work, done;
    int n_threads; /* the caller included; 0 until first asked */
    int n_workers;
    int seats;   /* workers that may still join the current job */
    int working; /* workers that are in it */
    bool busy;
    hg_task task;
    void *context;
    fenv_t environment; /* the caller's rounding and flush-to-zero, which are per thread */
    int64_t n_tasks;
    _Atomic int64_t next;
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
    return count < 1 ? 1 : count > MAX_THREADS ? MAX_THREADS : (int)count;
}

static int locked_thread_count(void)
{
    return pool.n_threads ? pool.n_threads : (pool.n_threads = default_threads());
}

int32_t hg_thread_count(void)
{
    pthread_mutex_lock(&pool.lock);
    int count = locked_thread_count();
    pthread_mutex_unlock(&pool.lock);
    return count;
}

void hg_set_thread_count(int32_t count)
{
    pthread_mutex_lock(&pool.lock);
    pool.n_threads = count > MAX_THREADS ? MAX_THREADS : count;
    pthread_mutex_unlock(&pool.lock);
}

static void take_tasks(void)
{
    for (int64_t index; (index = atomic_fetch_add(&pool.next, 1)) < pool.n_tasks;)
        pool.task(pool.context, index);
}

/* Idle workers sleep. Spinning would take cores from BLAS, whose own threads spin. */
static void *serve(void *unused)
{
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        while (pool.seats == 0)
            pthread_cond_wait(&pool.work, &pool.lock);
        pool.seats--;
        pool.working++;
        pthread_mutex_unlock(&pool.lock);
        fesetenv(&pool.environment);
        take_tasks();
        pthread_mutex_lock(&pool.lock);
        if (--pool.working == 0)
            pthread_cond_signal(&pool.done);
    }
    return unused;
}

/* Workers block all signals, so that Ctrl-C reaches a thread that can act on it. */
static void start_workers(int wanted)
{
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (pthread_t thread; pool.n_workers < wanted; pool.n_workers++) {
        if (pthread_create(&thread, NULL, serve, NULL) != 0)
            break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static bool begin_job(int64_t n_tasks, hg_task task, void *context)
{
    pthread_mutex_lock(&pool.lock);
    int helpers = (n_tasks < locked_thread_count() ? (int)n_tasks : pool.n_threads) - 1;
    bool begins = helpers > 0 && !pool.busy;
    if (begins) {
        if (pool.n_workers < helpers)
            start_workers(helpers);
        pool.busy = true;
        pool.task = task;
        pool.context = context;
        fegetenv(&pool.environment);
        pool.n_tasks = n_tasks;
        pool.next = 0;
        pool.seats = helpers;
        pthread_cond_broadcast(&pool.work);
    }
    pthread_mutex_unlock(&pool.lock);
    return begins;
}

void hg_parallel(int64_t n_tasks, hg_task task, void *context)
{
    if (n_tasks < 2 || !begin_job(n_tasks, task, context)) {
        for (int64_t index = 0; index < n_tasks; index++)
            task(context, index);
        return;
    }
    take_tasks();
    pthread_mutex_lock(&pool.lock);
    pool.seats = 0;
    while (pool.working > 0)
        pthread_cond_wait(&pool.done, &pool.lock);
    pool.busy = false;
    pthread_mutex_unlock(&pool.lock);
}

/* The child of a fork has no workers, and nobody in it holds the lock. */
static void forget_workers(void)
{
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.work, NULL);
    pthread_cond_init(&pool.done, NULL);
    pool.n_workers = pool.seats = pool.working = 0;
    pool.busy = false;
}

__attribute__((constructor)) static void install_fork_handler(void)
{
    pthread_atfork(NULL, NULL, forget_workers);
}
