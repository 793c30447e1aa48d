/* Standard C, with one fast path that uses vector extensions where the compiler has GCC's. */
#include "scanner.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    const char *start;
    size_t length;
} Span;

typedef enum {
    KIND_OTHER,
    KIND_STRING,
    KIND_HYPHEN,
    KIND_LINE,
    KIND_PAGE,
    KIND_CHARACTER,
    KIND_FORMATTING,
    KIND_VARIANTS,
    KIND_DJVU_WORD,
    KIND_DJVU_LINE
} ElementKind;

typedef struct {
    Span name;
    ElementKind kind;
} Element;

/* The attributes of an ALTO String. */
typedef struct {
    Span content, subs_type, subs_content;
} Word;

typedef struct {
    const char *cursor, *end;
    const char *next_tag; /* if it is after `cursor`, there is only white space between the two */
    char *text, *output;
    char *character_start; /* the value of `output` when the current charParams opened */
    Element open_elements[SCAN_MAX_DEPTH];
    int depth;
    int variant_depth; /* open wordRecVariants, whose alternative readings are not text */
    bool has_root, has_page;
    bool skips_second_part;  /* a HypPart1 was written as the complete word */
    bool follows_first_part; /* that HypPart1 is the last String read */
} Scanner;

#define EQUALS(span, literal) \
    ((span).length == sizeof(literal) - 1 && !memcmp((span).start, literal, sizeof(literal) - 1))

static inline bool spans_equal(Span left, Span right) {
    return left.length == right.length && !memcmp(left.start, right.start, right.length);
}

static inline bool starts_with(const Scanner *scanner, const char *prefix) {
    size_t length = strlen(prefix);
    return (size_t)(scanner->end - scanner->cursor) >= length &&
           !memcmp(scanner->cursor, prefix, length);
}

static inline bool is_space(char byte) { return (unsigned char)byte <= ' '; }

static inline const char *find_byte(const char *start, const char *end, char byte) {
    return memchr(start, byte, (size_t)(end - start));
}

static inline const char *skip_spaces(const char *cursor, const char *end) {
    while (cursor < end && is_space(*cursor)) cursor++;
    return cursor;
}

/* Equivalent to skip_spaces, and faster on a line break followed by indentation. */
static inline const char *skip_indentation(const char *cursor, const char *end) {
    cursor += cursor < end && *cursor == '\r';
    cursor += cursor < end && *cursor == '\n';
    while (end - cursor >= 4 && (!memcmp(cursor, "    ", 4) || !memcmp(cursor, "\t\t\t\t", 4)))
        cursor += 4;
    return skip_spaces(cursor, end);
}

static Span trim_span(Span span) {
    while (span.length && is_space(span.start[0])) span.start++, span.length--;
    while (span.length && is_space(span.start[span.length - 1])) span.length--;
    return span;
}

/* Output */

static inline char get_last_output(const Scanner *scanner) {
    return scanner->output > scanner->text ? scanner->output[-1] : '\n';
}

static void write_span(Scanner *scanner, Span span) {
    char *output = scanner->output;
    for (size_t index = 0; index < span.length; index++)
        output[index] = is_space(span.start[index]) ? ' ' : span.start[index];
    scanner->output += span.length;
}

static void write_space(Scanner *scanner) {
    if (!is_space(get_last_output(scanner))) *scanner->output++ = ' ';
}

static void write_line_end(Scanner *scanner) {
    if (get_last_output(scanner) == ' ') scanner->output[-1] = '\n';
    else if (!is_space(get_last_output(scanner))) *scanner->output++ = '\n';
}

static void write_hyphen(Scanner *scanner) {
    char last = get_last_output(scanner);
    if (!is_space(last) && last != '-') *scanner->output++ = '-';
}

/* A hyphenated word is written once and complete, if SUBS_CONTENT gives it. */
static void write_word(Scanner *scanner, const Word *word) {
    Span content = trim_span(word->content), complete_word = trim_span(word->subs_content);
    bool is_first_part = EQUALS(word->subs_type, "HypPart1");
    scanner->follows_first_part = is_first_part && complete_word.length;
    if (scanner->follows_first_part) {
        content = complete_word;
        scanner->skips_second_part = true;
    } else if (scanner->skips_second_part && EQUALS(word->subs_type, "HypPart2")) {
        /* Other words do not reset it, as a running head may come between the two parts. */
        scanner->skips_second_part = false;
        return;
    }
    if (!content.length) return;
    write_space(scanner);
    write_span(scanner, content);
    if (is_first_part && !complete_word.length) write_hyphen(scanner);
}

static void write_character_data(Scanner *scanner, Span data) {
    if (!scanner->depth || scanner->variant_depth) return;
    ElementKind kind = scanner->open_elements[scanner->depth - 1].kind;
    if (kind == KIND_CHARACTER || kind == KIND_DJVU_WORD) write_span(scanner, trim_span(data));
    else if ((kind == KIND_FORMATTING || kind == KIND_DJVU_LINE) && trim_span(data).length)
        write_span(scanner, data);
}

/* Elements */

static ElementKind classify_element(Span local_name) {
    if (EQUALS(local_name, "String")) return KIND_STRING;
    if (EQUALS(local_name, "charParams")) return KIND_CHARACTER;
    if (EQUALS(local_name, "TextLine") || EQUALS(local_name, "line")) return KIND_LINE;
    if (EQUALS(local_name, "HYP")) return KIND_HYPHEN;
    if (EQUALS(local_name, "Page") || EQUALS(local_name, "page")) return KIND_PAGE;
    if (EQUALS(local_name, "formatting")) return KIND_FORMATTING;
    if (EQUALS(local_name, "wordRecVariants")) return KIND_VARIANTS;
    if (EQUALS(local_name, "WORD")) return KIND_DJVU_WORD;
    if (EQUALS(local_name, "CHARACTER")) return KIND_CHARACTER;
    if (EQUALS(local_name, "LINE") || EQUALS(local_name, "PARAGRAPH")) return KIND_DJVU_LINE;
    if (EQUALS(local_name, "OBJECT")) return KIND_PAGE;
    return KIND_OTHER;
}

static void start_element(Scanner *scanner, ElementKind kind, const Word *word) {
    if (kind == KIND_VARIANTS) scanner->variant_depth++;
    if (scanner->variant_depth) return;
    if (kind == KIND_STRING) write_word(scanner, word);
    else if (kind == KIND_HYPHEN && !scanner->follows_first_part) write_hyphen(scanner);
    else if (kind == KIND_CHARACTER) scanner->character_start = scanner->output;
    else if (kind == KIND_DJVU_WORD) write_space(scanner);
    else if (kind == KIND_PAGE) {
        write_line_end(scanner);
        if (scanner->has_page) *scanner->output++ = '\f';
        scanner->has_page = true;
    }
}

static void end_element(Scanner *scanner, ElementKind kind) {
    if (kind == KIND_VARIANTS) scanner->variant_depth--;
    if (scanner->variant_depth) return;
    if (kind == KIND_LINE || kind == KIND_DJVU_LINE) write_line_end(scanner);
    else if (kind == KIND_CHARACTER && scanner->output == scanner->character_start)
        write_space(scanner);
}

/* Markup. Each function starts within a tag and, on success, leaves the cursor after its ">". */

/* Returns the qualified name at the cursor, and stores its local part in `local_name`. */
static Span read_name(Scanner *scanner, Span *local_name) {
    const char *start = scanner->cursor, *end = scanner->end, *cursor = start, *local_start = start;
    for (; cursor < end && !is_space(*cursor) && *cursor != '>' && *cursor != '/'; cursor++)
        if (*cursor == ':') local_start = cursor + 1;
    scanner->cursor = cursor;
    *local_name = (Span){local_start, (size_t)(cursor - local_start)};
    return (Span){start, (size_t)(cursor - start)};
}

static ScanStatus read_attributes(Scanner *scanner, Word *word) {
    const char *cursor = scanner->cursor, *end = scanner->end;
    for (;;) {
        if ((cursor = skip_spaces(cursor, end)) == end) return SCAN_TRUNCATED;
        if (*cursor == '>' || *cursor == '/') break;
        Span name = {cursor, 0};
        while (cursor < end && (unsigned char)*cursor > '>') cursor++;
        while (cursor < end && *cursor != '=' && *cursor != '>' && *cursor != '<' &&
               !is_space(*cursor))
            cursor++;
        name.length = (size_t)(cursor - name.start);
        if ((cursor = skip_spaces(cursor, end)) == end) return SCAN_TRUNCATED;
        if (*cursor != '=') return SCAN_MALFORMED;
        if ((cursor = skip_spaces(cursor + 1, end)) == end) return SCAN_TRUNCATED;
        if (*cursor != '"' && *cursor != '\'') return SCAN_MALFORMED;
        const char *closing_quote = find_byte(cursor + 1, end, *cursor);
        if (!closing_quote) return SCAN_TRUNCATED;
        Span value = {cursor + 1, (size_t)(closing_quote - cursor - 1)};
        if (EQUALS(name, "CONTENT")) word->content = value;
        else if (EQUALS(name, "SUBS_TYPE")) word->subs_type = value;
        else if (EQUALS(name, "SUBS_CONTENT")) word->subs_content = value;
        cursor = closing_quote + 1;
    }
    if (*cursor == '/' && ++cursor == end) return SCAN_TRUNCATED;
    scanner->cursor = cursor + 1;
    return *cursor == '>' ? SCAN_OK : SCAN_MALFORMED;
}

/* Skips to the end of the tag without parsing it, or returns false if that end is uncertain.
 * An attribute value cannot contain "<", so a ">" directly before the next tag is not in one. */
static bool skip_attributes(Scanner *scanner) {
    const char *tag_end = find_byte(scanner->cursor, scanner->end, '>');
    const char *next_tag = tag_end ? skip_indentation(tag_end + 1, scanner->end) : scanner->end;
    if (next_tag == scanner->end || *next_tag != '<') return false;
    scanner->cursor = tag_end + 1;
    scanner->next_tag = next_tag;
    return true;
}

#ifdef __GNUC__

/* The compiler lowers this type to whichever SIMD registers the target has. */
typedef uint8_t ByteVector __attribute__((vector_size(16)));

#define MAX_SIMPLE_TAG_LENGTH 240                /* so that every offset fits in a lane */
#define VECTOR_PADDING (sizeof(ByteVector) + 4) /* bytes read past the end of the tag */
#define CONTENT_PREFIX " CONTENT=\""
#define CONTENT_PREFIX_LENGTH (sizeof(CONTENT_PREFIX) - 1)
#define MARKER_OFFSET 6 /* of "NT=" in CONTENT_PREFIX */

static inline ByteVector load_vector(const char *bytes) {
    ByteVector vector;
    memcpy(&vector, bytes, sizeof vector);
    return vector;
}

/* Returns the sum of the lanes, which must be under 256. */
static inline size_t sum_lanes(ByteVector vector) {
    uint64_t words[2];
    memcpy(words, &vector, sizeof words);
    return (size_t)((words[0] + words[1]) * 0x0101010101010101u >> 56);
}

/* Reads CONTENT without parsing the other attributes, or returns false and consumes nothing.
 * Most of an ALTO file is the coordinates of its words. In a simple String, the only "NT=" ends
 * CONTENT, every value has double quotes, and there is no SUBS_ attribute. */
static bool read_simple_word(Scanner *scanner, Word *word) {
    const char *start = scanner->cursor;
    if (!skip_attributes(scanner)) return false;
    const char *tag_end = scanner->cursor, *next_tag = scanner->next_tag;
    scanner->cursor = scanner->next_tag = start;
    if (tag_end - start > MAX_SIMPLE_TAG_LENGTH) return false;
    if ((size_t)(scanner->end - tag_end) < VECTOR_PADDING) return false;
    ByteVector offsets = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ByteVector match_counts = {0}, marker_offsets = {0};
    for (const char *cursor = start; cursor < tag_end; cursor += sizeof(ByteVector)) {
        ByteVector first = load_vector(cursor), second = load_vector(cursor + 1),
                   third = load_vector(cursor + 2);
        ByteVector is_in_tag = (ByteVector)(offsets < (uint8_t)(tag_end - start));
        ByteVector is_marker = (ByteVector)((first == 'N') & (second == 'T') & (third == '='));
        ByteVector is_irregular =
            (ByteVector)(((first == 'S') & (second == '_')) | ((first == '=') & (second != '"')));
        match_counts -= (is_marker | is_irregular) & is_in_tag; /* a true lane is -1 */
        marker_offsets |= is_marker & is_in_tag & offsets;
        offsets += sizeof(ByteVector);
    }
    if (sum_lanes(match_counts) != 1 || sum_lanes(marker_offsets) < MARKER_OFFSET) return false;
    const char *prefix = start + sum_lanes(marker_offsets) - MARKER_OFFSET;
    if (memcmp(prefix, CONTENT_PREFIX, CONTENT_PREFIX_LENGTH)) return false;
    const char *value = prefix + CONTENT_PREFIX_LENGTH;
    const char *closing_quote = find_byte(value, tag_end, '"');
    if (!closing_quote) return false;
    word->content = (Span){value, (size_t)(closing_quote - value)};
    scanner->cursor = tag_end;
    scanner->next_tag = next_tag;
    return true;
}

#else

/* Without vectors, read_attributes parses every String. */
#define read_simple_word(scanner, word) false

#endif

static ScanStatus read_start_tag(Scanner *scanner) {
    Span local_name, name = read_name(scanner, &local_name);
    if (scanner->cursor == scanner->end) return SCAN_TRUNCATED;
    if (!name.length) return SCAN_MALFORMED;
    if (scanner->depth == SCAN_MAX_DEPTH) return SCAN_TOO_DEEP;
    ElementKind kind = classify_element(local_name);
    Word word = {0};
    if (kind == KIND_STRING ? !read_simple_word(scanner, &word) : !skip_attributes(scanner)) {
        ScanStatus status = read_attributes(scanner, &word);
        if (status != SCAN_OK) return status;
    }
    scanner->has_root = true;
    start_element(scanner, kind, &word);
    if (scanner->cursor[-2] == '/') end_element(scanner, kind);
    else scanner->open_elements[scanner->depth++] = (Element){name, kind};
    return SCAN_OK;
}

static ScanStatus read_end_tag(Scanner *scanner) {
    scanner->cursor++;
    Span local_name, name = read_name(scanner, &local_name);
    scanner->cursor = skip_spaces(scanner->cursor, scanner->end);
    if (scanner->cursor == scanner->end) return SCAN_TRUNCATED;
    if (*scanner->cursor++ != '>' || !scanner->depth) return SCAN_MALFORMED;
    Element element = scanner->open_elements[--scanner->depth];
    if (!spans_equal(name, element.name)) return SCAN_MALFORMED;
    end_element(scanner, element.kind);
    return SCAN_OK;
}

/* Moves the cursor, which is at `opening`, past the next `closing`. */
static ScanStatus skip_delimited(Scanner *scanner, const char *opening, const char *closing) {
    size_t length = strlen(closing);
    const char *cursor = scanner->cursor + strlen(opening);
    for (; (cursor = find_byte(cursor, scanner->end, *closing)) != NULL; cursor++) {
        if ((size_t)(scanner->end - cursor) >= length && !memcmp(cursor, closing, length)) {
            scanner->cursor = cursor + length;
            return SCAN_OK;
        }
    }
    return SCAN_TRUNCATED;
}

static ScanStatus read_cdata(Scanner *scanner) {
    const char *start = scanner->cursor + strlen("![CDATA[");
    ScanStatus status = skip_delimited(scanner, "![CDATA[", "]]>");
    if (status != SCAN_OK) return status;
    write_character_data(scanner, (Span){start, (size_t)(scanner->cursor - start) - strlen("]]>")});
    return SCAN_OK;
}

static ScanStatus read_declaration(Scanner *scanner) {
    if (starts_with(scanner, "!--")) return skip_delimited(scanner, "!--", "-->");
    if (starts_with(scanner, "!ENTITY")) return SCAN_ENTITIES;
    if (starts_with(scanner, "![CDATA[")) return read_cdata(scanner);
    /* Stops at the "[" of a DOCTYPE, so that each declaration within it is read in turn. */
    while (scanner->cursor < scanner->end && *scanner->cursor != '>' && *scanner->cursor != '[')
        scanner->cursor++;
    return scanner->cursor == scanner->end ? SCAN_TRUNCATED : SCAN_OK;
}

static ScanStatus read_document(Scanner *scanner) {
    for (;;) {
        const char *cursor = scanner->cursor, *end = scanner->end;
        const char *tag = scanner->next_tag > cursor ? scanner->next_tag : skip_spaces(cursor, end);
        if (tag == end || *tag != '<') {
            tag = find_byte(tag, end, '<');
            if (!tag) return scanner->depth || !scanner->has_root ? SCAN_TRUNCATED : SCAN_OK;
            write_character_data(scanner, (Span){cursor, (size_t)(tag - cursor)});
        }
        if ((scanner->cursor = tag + 1) == end) return SCAN_TRUNCATED;
        ScanStatus status = tag[1] == '/'   ? read_end_tag(scanner)
                            : tag[1] == '?' ? skip_delimited(scanner, "?", "?>")
                            : tag[1] == '!' ? read_declaration(scanner)
                                            : read_start_tag(scanner);
        if (status != SCAN_OK) return status;
    }
}

ScanResult scan_ocr_xml(const char *xml, size_t size, char *text) {
    Scanner scanner = {
        .cursor = xml, .end = xml + size, .next_tag = xml, .text = text, .output = text};
    ScanStatus status = read_document(&scanner);
    return (ScanResult){status, (size_t)(scanner.output - text), (size_t)(scanner.cursor - xml)};
}
