/* The report as one page that needs no other file. page.js draws it from the data in the page. */
#ifndef PTQ_REPORT_HTML_H
#define PTQ_REPORT_HTML_H

#include "base/buffer.h"
#include "report/report.h"

ptq_status ptq_report_html(const ptq_report *report, ptq_buffer *out, ptq_error *err);

#endif
