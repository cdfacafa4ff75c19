/* A tape's memory: chunks of values and blocks of records, cut from slabs of the pool. */
#include "records.h"

enum { BLOCK_WORDS = 1 << 14, MOST_CHUNKS = (1 << (32 - HG_CHUNK_BITS)) - 1 };
/* A long tape takes this much at a time, for which the pool asks for huge pages. */
enum { SLAB_BYTES = 8 << 20, CACHE_LINE = 64 };

hg_tape *hg_tape_new(void *payload, const hg_rule *stretch, const hg_rule *export)
{
    hg_whole_tape *tape = hg_malloc(sizeof *tape);
    if (!tape)
        return NULL;
    *tape = (hg_whole_tape){.payload = payload, .stretch_rule = stretch, .export_rule = export};
    tape->next_node = &tape->first_node;
    return &tape->head;
}

static void count_bytes(hg_tape *tape, int64_t bytes)
{
    tape->bytes += bytes;
    hg_lock();
    hg_count_kept_bytes(bytes);
    hg_unlock();
}

void hg_tape_free(hg_tape *head)
{
    hg_whole_tape *tape = hg_whole(head);
    hg_tape_finish(head);
    for (size_t i = 0; i < tape->n_slabs; i++)
        hg_scratch_free(tape->slabs[i]);
    hg_free(tape->slabs);
    count_bytes(head, -head->bytes);
    hg_free(head->chunks);
    hg_free(tape->spans);
    hg_free(tape->blocks);
    hg_region_free(tape->nodes);
    hg_free(tape);
}

static bool add_slab(hg_whole_tape *tape, size_t least)
{
    const int64_t so_far = tape->head.bytes;
    hg_lock();
    const bool fits = !hg_is_past_limit() || hg_refuse_memory();
    hg_unlock();
    const size_t bytes = so_far >= SLAB_BYTES && least < SLAB_BYTES ? SLAB_BYTES : least;
    char *slab = NULL;
    if (!fits ||
        !hg_make_room(&tape->slabs, &tape->room_for_slabs, tape->n_slabs + 1, sizeof slab) ||
        !(slab = hg_scratch_new(bytes)))
        return false;
    tape->slabs[tape->n_slabs++] = tape->free_memory = slab;
    tape->free_bytes = bytes;
    count_bytes(&tape->head, (int64_t)bytes);
    return true;
}

static void *take_memory(hg_tape *head, size_t wanted)
{
    hg_whole_tape *tape = hg_whole(head);
    const size_t bytes = (size_t)hg_ceil_div((int64_t)wanted, CACHE_LINE) * CACHE_LINE;
    if (bytes > tape->free_bytes && !add_slab(tape, bytes))
        return NULL;
    tape->free_bytes -= bytes;
    tape->free_memory += bytes;
    return tape->free_memory - bytes;
}

/* Allocates new chunks for a value. The rest of the last chunk stays unused, so that the value's
 * memory is contiguous. */
hg_slot hg_tape_grow_slots(hg_tape *head, size_t count)
{
    hg_whole_tape *tape = hg_whole(head);
    const size_t first = tape->n_chunks, skipped = first == 0; /* there is no slot 0 */
    const size_t span = (size_t)hg_ceil_div((int64_t)(count + skipped), HG_CHUNK);
    if (first + span > MOST_CHUNKS)
        return hg_fail(HG_PAST_LIMIT, "the gradient needs more than 4 billion numbers kept; use "
                                     "jt.scan with checkpoints for the loop");
    double *memory = NULL;
    if (!hg_make_room(&head->chunks, &tape->room_for_chunks, first + span, sizeof(double *)) ||
        !hg_make_room(&tape->spans, &tape->room_for_spans, first + span, sizeof(int32_t)) ||
        !(memory = take_memory(head, span * HG_CHUNK * sizeof(double))))
        return 0;
    for (size_t i = 0; i < span; i++) {
        head->chunks[first + i] = memory + i * HG_CHUNK;
        tape->spans[first + i] = i == 0 ? (int32_t)span : -(int32_t)i;
    }
    tape->n_chunks += span;
    const hg_slot slot = (hg_slot)(first * HG_CHUNK + skipped);
    head->next = slot + (hg_slot)count;
    head->end = (hg_slot)(tape->n_chunks * HG_CHUNK);
    return slot;
}

uint32_t *hg_tape_grow_records(hg_tape *head, size_t n_words)
{
    hg_whole_tape *tape = hg_whole(head);
    const size_t room = n_words > BLOCK_WORDS ? n_words : BLOCK_WORDS, count = tape->n_blocks;
    uint32_t *words = NULL;
    if (!hg_make_room(&tape->blocks, &tape->room_for_blocks, count + 1, sizeof(hg_block)) ||
        !(words = take_memory(head, room * sizeof *words)))
        return NULL;
    if (count > 0) {
        tape->blocks[count - 1].length = hg_block_length(tape, count - 1);
        tape->words_ahead += (int64_t)tape->blocks[count - 1].length;
    }
    tape->blocks[tape->n_blocks++] = (hg_block){words, 0};
    head->word = words + n_words;
    head->end_word = words + room;
    return words;
}

hg_position hg_tape_position(const hg_tape *head)
{
    const hg_whole_tape *tape = hg_whole(head);
    const size_t newest = tape->n_blocks - 1;
    return tape->n_blocks ? (hg_position)newest << 32 | hg_block_length(tape, newest) : 0;
}

/* Only the end of a record tells its length, so each block is first gone through backwards. */
bool hg_read_record(const hg_whole_tape *tape, hg_reader *reader, const uint32_t **end)
{
    while (reader->count == 0 && reader->next < reader->end) {
        const size_t block = hg_block_of(reader->next);
        const bool is_last = block == hg_block_of(reader->end);
        const uint32_t *words = tape->blocks[block].words,
                       *first = words + hg_word_of(reader->next);
        const uint32_t *at =
            words + (is_last ? hg_word_of(reader->end) : tape->blocks[block].length);
        const size_t most = (size_t)(at - first) / 3; /* no record is shorter */
        if (!hg_make_room(&reader->ends, &reader->room, most, sizeof at))
            return false;
        for (; at > first; at -= hg_record_length(at))
            reader->ends[reader->count++] = at;
        reader->next = is_last ? reader->end : (hg_position)(block + 1) << 32;
    }
    *end = reader->count ? reader->ends[--reader->count] : NULL;
    return true;
}

int32_t hg_slot_count(const hg_shape *shape)
{
    return (int32_t)hg_ceil_div(shape->size * hg_itemsize(shape->dtype), sizeof(double));
}

hg_tensor *hg_tensor_of_shape(hg_local_tensor *local, const hg_shape *shape, void *data)
{
    local->tensor = (hg_tensor){.dims = local->dims, .strides = local->strides, .size = shape->size,
                                .ndim = shape->ndim, .dtype = shape->dtype};
    for (int axis = 0; axis < shape->ndim; axis++)
        local->dims[axis] = shape->dims[axis];
    hg_make_contiguous(&local->tensor, data);
    return &local->tensor;
}
