/* The result of every call that can fail. */
#ifndef PTQ_STATUS_H
#define PTQ_STATUS_H

typedef enum ptq_status {
    PTQ_OK = 0,
    PTQ_ERR_USAGE = 1,     /* a wrong argument */
    PTQ_ERR_CONFIG = 2,    /* a wrong setting or YAML file */
    PTQ_ERR_MODEL = 3,     /* a model that is missing, broken or beyond the engine */
    PTQ_ERR_DATA = 4,      /* samples or labels that are missing, broken or do not fit the model */
    PTQ_ERR_MEMORY = 5,    /* memory or threads ran out */
    PTQ_ERR_IO = 6,        /* the file system failed */
    PTQ_ERR_CANCELLED = 7, /* the caller asked to stop */
} ptq_status;

#endif
