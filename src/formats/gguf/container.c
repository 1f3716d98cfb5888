#include "formats/gguf/container.h"

#include "tensor/convert.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* The keys' scalar types, by their ids. */
static const ptq_dtype scalar_types[] = {
    PTQ_U8,  PTQ_I8,   PTQ_U16,        PTQ_I16, PTQ_U32, PTQ_I32,
    PTQ_F32, PTQ_BOOL, [10] = PTQ_U64, PTQ_I64, PTQ_F64};

/* The tensors' types that have no blocks, likewise. */
static const ptq_dtype plain_types[] = {PTQ_F32, PTQ_F16, [24] = PTQ_I8, PTQ_I16,
                                        PTQ_I32, PTQ_I64, PTQ_F64,       [30] = PTQ_BF16};

typedef struct ptq_gguf_key {
    const char *name;
    ptq_bytes record; /* as the file has it */
    double number;
    const char *text;
    ptq_gguf_list list;
} ptq_gguf_key;

/* After the first read past the end, every read gives nothing. */
typedef struct cursor {
    ptq_bytes rest;
    bool overran;
} cursor;

static ptq_bytes take(cursor *c, uint64_t size)
{
    c->overran |= size > c->rest.size;

    const ptq_bytes taken = {c->rest.data, c->overran ? 0 : size};
    c->rest = (ptq_bytes){c->rest.data + taken.size, c->rest.size - taken.size};
    return taken;
}

static uint64_t take_number(cursor *c, size_t size)
{
    const ptq_bytes bytes = take(c, size);
    uint64_t number = 0;

    memcpy(&number, bytes.data, bytes.size);
    return number;
}

static ptq_status take_text(cursor *c, ptq_arena *arena, const char **text, ptq_error *err)
{
    const ptq_bytes bytes = take(c, take_number(c, sizeof(uint64_t)));

    *text = ptq_arena_text(arena, (const char *)bytes.data, bytes.size);
    return *text ? PTQ_OK : ptq_no_memory(err);
}

static ptq_status read_value(cursor *c, ptq_gguf_key *key, ptq_arena *arena, ptq_error *err)
{
    const uint64_t outer = take_number(c, sizeof(uint32_t));
    const bool is_list = outer == PTQ_GGUF_LIST;
    const uint64_t type = is_list ? take_number(c, sizeof(uint32_t)) : outer;
    const uint64_t count = is_list ? take_number(c, sizeof(uint64_t)) : 1;
    const ptq_bytes start = c->rest;

    if (outer == PTQ_GGUF_TEXT)
        return take_text(c, arena, &key->text, err);
    if (type == PTQ_GGUF_TEXT) {
        for (uint64_t i = 0; i < count && !c->overran; i++)
            take(c, take_number(c, sizeof(uint64_t)));
    } else if (type < PTQ_COUNT(scalar_types) && scalar_types[type]) {
        take(c, PTQ_MIN(count, c->rest.size + 1) * ptq_dtype_size(scalar_types[type]));
    } else {
        return ptq_fail(err, PTQ_ERR_MODEL, "key '%s' has an unknown type; download the file again",
                        key->name);
    }

    const ptq_gguf_list all = {
        type, c->overran ? 0 : count, {start.data, start.size - c->rest.size}};
    if (is_list)
        key->list = all;
    else
        key->number = ptq_gguf_list_number(&all, 0, NAN);
    return PTQ_OK;
}

static ptq_status read_key(cursor *c, ptq_gguf *gguf, ptq_arena *arena, ptq_error *err)
{
    ptq_gguf_key *key;

    PTQ_NEW(key, arena, 1, err);
    *key = (ptq_gguf_key){.record = c->rest, .number = NAN, .text = ""};
    PTQ_TRY(take_text(c, arena, &key->name, err));
    PTQ_TRY(read_value(c, key, arena, err));
    key->record.size -= c->rest.size;
    PTQ_PUSH(gguf->key_order, arena, err, key);
    return ptq_names_set(&gguf->keys, arena, key->name, key, err);
}

static ptq_status refuse_type(uint64_t id, ptq_error *err)
{
    char known[256] = "";
    const ptq_storage *storage;

    for (size_t i = 0; (storage = ptq_storage_at(i)); i++)
        if (storage->family == &ptq_gguf_family)
            snprintf(known + strlen(known), sizeof known - strlen(known), ", %s", storage->name);
    return ptq_fail(err, PTQ_ERR_MODEL,
                    "its type, number %" PRIu64 ", is not supported; %s and floats are", id,
                    known + strlen(", "));
}

static ptq_status set_type(ptq_named_tensor *named, uint64_t id, ptq_error *err)
{
    ptq_shape *shape = &named->tensor.shape;

    if (id < PTQ_COUNT(plain_types) && plain_types[id]) {
        named->tensor.type = plain_types[id];
        return PTQ_OK;
    }
    named->storage = ptq_storage_of_ggml(id);
    if (!named->storage)
        return refuse_type(id, err);

    const ptq_gguf_block *block = &named->storage->gguf;
    if (shape->rank < 2 || (size_t)shape->dims[shape->rank - 1] % block->length)
        return ptq_fail(err, PTQ_ERR_MODEL, "its shape %s does not fill blocks of %s",
                        ptq_shape_print(shape).text, named->storage->name);

    int64_t *width = &shape->dims[shape->rank - 1];
    *width = *width / (int64_t)block->length * (int64_t)block->bytes;
    named->tensor.type = PTQ_U8;
    return PTQ_OK;
}

ptq_shape ptq_gguf_shape_of(const ptq_named_tensor *named)
{
    ptq_shape shape = named->tensor.shape;

    if (named->storage) {
        const ptq_gguf_block *block = &named->storage->gguf;
        int64_t *width = &shape.dims[shape.rank - 1];

        *width = *width / (int64_t)block->bytes * (int64_t)block->length;
    }
    return shape;
}

typedef struct record {
    ptq_named_tensor named;
    uint64_t offset;
} record;

static ptq_status read_record(cursor *c, record *r, ptq_arena *arena, ptq_error *err)
{
    enum { MOST_AXES = 4 };
    ptq_shape *shape = &r->named.tensor.shape;

    PTQ_TRY(take_text(c, arena, &r->named.name, err));

    const uint64_t rank = take_number(c, sizeof(uint32_t));
    shape->rank = (int)PTQ_MIN(rank, MOST_AXES);
    for (int axis = shape->rank; axis-- > 0;)
        shape->dims[axis] = (int64_t)take_number(c, sizeof(uint64_t));
    if (rank > MOST_AXES || !ptq_shape_valid(shape))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "tensor '%s' has an impossible shape; download the file again",
                        r->named.name);
    PTQ_TRY_AT(set_type(&r->named, take_number(c, sizeof(uint32_t)), err), err, "tensor '%s'",
               r->named.name);
    r->offset = take_number(c, sizeof(uint64_t));
    return PTQ_OK;
}

static ptq_status cut_short(ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_MODEL, "the file is cut short or damaged; download it again");
}

static ptq_status bind_tensors(ptq_gguf *gguf, const record *records, size_t count, ptq_bytes data,
                               ptq_arena *arena, ptq_error *err)
{
    size_t end = 0;

    for (size_t i = 0; i < count; i++) {
        ptq_named_tensor named = records[i].named;
        const size_t offset = records[i].offset, size = ptq_tensor_bytes(&named.tensor);

        if (offset < end || offset > data.size || size > data.size - offset)
            return cut_short(err);
        named.tensor.data = (void *)(data.data + offset);
        end = offset + size;
        PTQ_TRY(ptq_tensor_set_add(&gguf->tensors, named, arena, err));
    }
    return PTQ_OK;
}

ptq_status ptq_gguf_parse(ptq_bytes file, ptq_gguf *gguf, ptq_arena *arena, ptq_error *err)
{
    PTQ_LIST(record) records = {0};
    cursor c = {.rest = file};

    take(&c, strlen("GGUF"));

    const uint64_t version = take_number(&c, sizeof(uint32_t));
    const uint64_t tensors = take_number(&c, sizeof(uint64_t));
    const uint64_t keys = take_number(&c, sizeof(uint64_t));
    if (!c.overran && version != PTQ_GGUF_VERSION && version != 2)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "GGUF version %" PRIu64 " is not supported; convert the model anew",
                        version);
    for (uint64_t i = 0; i < keys && !c.overran; i++)
        PTQ_TRY(read_key(&c, gguf, arena, err));
    while (records.count < tensors && !c.overran) {
        PTQ_PUSH(records, arena, err, (record){0});
        PTQ_TRY(read_record(&c, &records.items[records.count - 1], arena, err));
    }

    const double alignment = ptq_gguf_number(gguf, "general", "alignment", PTQ_GGUF_ALIGNMENT);
    const size_t used = file.size - c.rest.size;
    if (!(alignment >= 1 && alignment <= UINT32_MAX))
        return cut_short(err);
    take(&c, ptq_round_up(used, (size_t)alignment) - used);
    return c.overran ? cut_short(err)
                     : bind_tensors(gguf, records.items, records.count, c.rest, arena, err);
}

static const ptq_gguf_key *find_key(const ptq_gguf *gguf, const char *prefix, const char *name)
{
    char key[256]; /* a name that is cut short is no key that we ask for */

    snprintf(key, sizeof key, "%s.%s", prefix, name);
    return ptq_names_get(&gguf->keys, key);
}

double ptq_gguf_number(const ptq_gguf *gguf, const char *prefix, const char *name, double fallback)
{
    const ptq_gguf_key *value = find_key(gguf, prefix, name);

    return value ? value->number : fallback;
}

const char *ptq_gguf_text(const ptq_gguf *gguf, const char *prefix, const char *name,
                          const char *fallback)
{
    const ptq_gguf_key *value = find_key(gguf, prefix, name);

    return value ? value->text : fallback;
}

ptq_gguf_list ptq_gguf_list_of(const ptq_gguf *gguf, const char *prefix, const char *name)
{
    const ptq_gguf_key *value = find_key(gguf, prefix, name);

    return value ? value->list : (ptq_gguf_list){0};
}

double ptq_gguf_list_number(const ptq_gguf_list *list, size_t index, double fallback)
{
    return index < list->count && list->type != PTQ_GGUF_TEXT
               ? ptq_element_real(list->items.data, scalar_types[list->type], index)
               : fallback;
}

ptq_bytes ptq_gguf_list_take_text(ptq_gguf_list *list)
{
    cursor c = {.rest = list->items};

    if (!list->count || list->type != PTQ_GGUF_TEXT)
        return (ptq_bytes){(const uint8_t *)"", 0};

    const ptq_bytes text = take(&c, take_number(&c, sizeof(uint64_t)));
    *list = (ptq_gguf_list){list->type, list->count - 1, c.rest};
    return text;
}

static void append_u32(ptq_buffer *bytes, uint32_t value)
{
    ptq_buffer_append(bytes, &value, sizeof value);
}

static void append_u64(ptq_buffer *bytes, uint64_t value)
{
    ptq_buffer_append(bytes, &value, sizeof value);
}

void ptq_gguf_append_text(ptq_buffer *bytes, const char *text, size_t length)
{
    append_u64(bytes, length);
    ptq_buffer_append(bytes, text, length);
}

static void start_key(ptq_gguf_keys *keys, const char *name, ptq_gguf_type type)
{
    append_u64(&keys->bytes, strlen(keys->prefix) + 1 + strlen(name));
    ptq_buffer_printf(&keys->bytes, "%s.%s", keys->prefix, name);
    append_u32(&keys->bytes, type);
    keys->count++;
}

void ptq_gguf_put_count(ptq_gguf_keys *keys, const char *name, size_t value)
{
    start_key(keys, name, PTQ_GGUF_U32);
    append_u32(&keys->bytes, (uint32_t)value);
}

void ptq_gguf_put_split(ptq_gguf_keys *keys, size_t index, size_t count, size_t tensors)
{
    keys->prefix = "split";
    start_key(keys, "no", PTQ_GGUF_U16);
    ptq_buffer_append(&keys->bytes, &(uint16_t){(uint16_t)index}, sizeof(uint16_t));
    start_key(keys, "count", PTQ_GGUF_U16);
    ptq_buffer_append(&keys->bytes, &(uint16_t){(uint16_t)count}, sizeof(uint16_t));
    start_key(keys, "tensors.count", PTQ_GGUF_I32);
    append_u32(&keys->bytes, (uint32_t)tensors);
}

void ptq_gguf_put_real(ptq_gguf_keys *keys, const char *name, double value)
{
    start_key(keys, name, PTQ_GGUF_F32);
    ptq_buffer_append(&keys->bytes, &(float){(float)value}, sizeof(float));
}

void ptq_gguf_put_flag(ptq_gguf_keys *keys, const char *name, bool value)
{
    start_key(keys, name, PTQ_GGUF_BOOL);
    ptq_buffer_append(&keys->bytes, &(uint8_t){value}, 1);
}

void ptq_gguf_put_text(ptq_gguf_keys *keys, const char *name, const char *text, size_t length)
{
    start_key(keys, name, PTQ_GGUF_TEXT);
    ptq_gguf_append_text(&keys->bytes, text, length);
}

static bool tells_of_storage(const char *name)
{
    static const char *const patterns[] = {"general.file_type", "general.quantization_version",
                                           "general.alignment", "split.*"};

    for (size_t i = 0; i < PTQ_COUNT(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

void ptq_gguf_put_keys_of(ptq_gguf_keys *keys, const ptq_gguf *source)
{
    for (size_t i = 0; i < source->key_order.count; i++) {
        const ptq_gguf_key *key = source->key_order.items[i];

        if (tells_of_storage(key->name))
            continue;
        ptq_buffer_append(&keys->bytes, key->record.data, key->record.size);
        keys->count++;
    }
}

void ptq_gguf_put_list(ptq_gguf_keys *keys, const char *name, ptq_gguf_type type, uint64_t count)
{
    start_key(keys, name, PTQ_GGUF_LIST);
    append_u32(&keys->bytes, type);
    append_u64(&keys->bytes, count);
}

void ptq_gguf_append_record(ptq_buffer *bytes, const ptq_named_tensor *named, uint64_t offset)
{
    const ptq_gguf_block *blocks = named->storage ? &named->storage->gguf : NULL;
    const ptq_shape shape = ptq_gguf_shape_of(named);
    uint32_t id = blocks ? blocks->ggml_type : 0;

    while (!blocks && plain_types[id] != named->tensor.type)
        id++;
    ptq_gguf_append_text(bytes, named->name, strlen(named->name));
    append_u32(bytes, (uint32_t)shape.rank);
    for (int axis = shape.rank; axis-- > 0;)
        append_u64(bytes, (uint64_t)shape.dims[axis]);
    append_u32(bytes, id);
    append_u64(bytes, offset);
}

void ptq_gguf_pad(ptq_sink *sink)
{
    static const char zeros[PTQ_GGUF_ALIGNMENT];

    ptq_sink_write(sink, zeros, ptq_round_up(sink->size, PTQ_GGUF_ALIGNMENT) - sink->size);
}

void ptq_gguf_write_header(ptq_sink *sink, const ptq_gguf_keys *keys, size_t tensors)
{
    const uint32_t version = PTQ_GGUF_VERSION;
    const uint64_t counts[] = {tensors, keys->count};

    ptq_sink_write(sink, "GGUF", strlen("GGUF"));
    ptq_sink_write(sink, &version, sizeof version);
    ptq_sink_write(sink, counts, sizeof counts);
    ptq_sink_write(sink, keys->bytes.data, keys->bytes.size);
    ptq_gguf_pad(sink);
}
