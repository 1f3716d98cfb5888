/* A struct as JSON and back, by a table of its members. */
#ifndef PTQ_REPORT_FIELDS_H
#define PTQ_REPORT_FIELDS_H

#include "base/arena.h"
#include "check/intervals.h"
#include "report/json_values.h"

/* The first two round figures and repair names. The last holds every member exactly. */
typedef enum ptq_report_view { PTQ_IN_JSON = 1, PTQ_IN_PAGE = 2, PTQ_IN_CACHE = 4 } ptq_report_view;

typedef enum ptq_field_type {
    PTQ_FIELD_TEXT,
    PTQ_FIELD_BOOL,
    PTQ_FIELD_INTEGER, /* of 64 bits */
    PTQ_FIELD_FLOAT,
    PTQ_FIELD_DOUBLE,
    PTQ_FIELD_INTERVAL,
    PTQ_FIELD_COUNTS, /* an array of uint64_t */
    PTQ_FIELD_OBJECT,
    PTQ_FIELD_LIST, /* a PTQ_LIST of objects */
} ptq_field_type;

/* A table ends with a row that has no key. */
typedef struct ptq_field_row {
    const char *key;
    unsigned views; /* besides the cache, which has each row that is not computed */
    ptq_field_type type;
    size_t offset, size;              /* `size` is that of an item, for a list */
    const struct ptq_field_row *rows; /* of an object, or of a list's items */
    bool decibels;                    /* see ptq_json_decibels */
    bool optional; /* an object is shown as null while its first member is NULL, NaN or 0 */
    bool movable;  /* a text whose path the cache replaces, and so leaves out of `texts` */
    bool bare;     /* a list shows only the first member of each item */
    json_t *(*compute)(const void *record); /* in place of a member */
} ptq_field_row;

/* Each gives the part of a row from `type` on. A group is an object of the same record's members.
 */
/* clang-format off */
#define PTQ_MEMBER(record, member)                                                          \
    _Generic(((record *)0)->member, const char *: PTQ_FIELD_TEXT, bool: PTQ_FIELD_BOOL,     \
             int64_t: PTQ_FIELD_INTEGER, uint64_t: PTQ_FIELD_INTEGER,                       \
             float: PTQ_FIELD_FLOAT, double: PTQ_FIELD_DOUBLE,                              \
             ptq_confidence: PTQ_FIELD_INTERVAL, uint64_t *: PTQ_FIELD_COUNTS),             \
    offsetof(record, member), .size = sizeof(((record *)0)->member)
#define PTQ_GROUP(...) PTQ_FIELD_OBJECT, .rows = (const ptq_field_row[]){__VA_ARGS__, {0}}
/* clang-format on */
#define PTQ_OBJECT(record, member, table) \
    PTQ_FIELD_OBJECT, offsetof(record, member), .rows = (table)
#define PTQ_ITEMS(record, member, table) \
    PTQ_FIELD_LIST, offsetof(record, member), sizeof *((record *)0)->member.items, .rows = (table)

/* NULL when memory runs out. Unless `texts` is NULL, it gets each text as it is, with its zero. */
json_t *ptq_fields_write(const ptq_field_row *rows, const void *record, ptq_report_view view,
                         ptq_buffer *texts);

/* Takes any view. What is absent or of another type reads as NULL, NaN, 0 or empty. */
ptq_status ptq_fields_read(const ptq_field_row *rows, const json_t *object, void *record,
                           ptq_arena *arena, ptq_error *err);

#endif
