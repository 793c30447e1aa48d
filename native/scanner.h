/* Extracts the printed text of ALTO, ABBYY FineReader XML and DjVuXML, in one pass over the bytes. */
#ifndef DIACHRO_SCANNER_H
#define DIACHRO_SCANNER_H

#include <stddef.h>

#define SCAN_MAX_DEPTH 256

typedef enum { SCAN_OK, SCAN_TRUNCATED, SCAN_MALFORMED, SCAN_TOO_DEEP, SCAN_ENTITIES } ScanStatus;

typedef struct {
    ScanStatus status;
    size_t text_length; /* bytes written to `text` */
    size_t stop_offset; /* offset in `xml` at which the scan stopped */
} ScanResult;

/* Writes the text of the `size` bytes at `xml` to `text`.
 *
 * `xml` may be in any ASCII-compatible encoding. `text` gets the same encoding, with character
 * references unexpanded. Lines end with a line feed, and a form feed separates pages. `text` needs
 * a capacity of `size` bytes, since each separator written replaces a tag. */
ScanResult scan_ocr_xml(const char *xml, size_t size, char *text);

#endif
