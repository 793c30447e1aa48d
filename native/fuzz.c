/* A seeded mutation fuzzer for the scanner, to run under the sanitizers:
 *
 *     cc -g -O1 -fsanitize=address,undefined -fno-sanitize-recover=all \
 *         native/fuzz.c native/scanner.c -o fuzz && ./fuzz ITERATIONS SAMPLE...
 *
 * It prints how many inputs ended with each ScanStatus. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "scanner.h"

#define MAX_INPUT_SIZE 4096
#define ARRAY_LENGTH(array) (sizeof(array) / sizeof(*(array)))

static const char *const TOKENS[] = {
    "<", ">", "/>", "</", "\"", "'", "=", " ", ":", "<!--", "-->", "<![CDATA[", "]]>", "<?", "?>",
    "<!DOCTYPE a [", "<!ENTITY", "<String ", " CONTENT=\"a\"", " SUBS_CONTENT=\"ab\"",
    " SUBS_TYPE=\"HypPart1\"", " SUBS_TYPE=\"HypPart2\"", "<HYP/>", "<Page/>", "<line/>",
    "<charParams>", "</charParams>", "<charParams/>", "<formatting>", "</formatting>",
    "<WORD>", "</WORD>", "<LINE>", "</LINE>", "<OBJECT/>",
    "<wordRecVariants>", "</wordRecVariants>", "<a><a><a><a><a><a><a><a><a><a><a><a><a><a><a><a>",
};

static size_t random_below(size_t bound) {
    static uint64_t state = 1801;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(state >> 33) % bound;
}

/* Replaces a byte, deletes a range or inserts tokens. Returns the new size of `input`. */
static size_t mutate_input(char *input, size_t size) {
    size_t offset = random_below(size + 1);
    switch (random_below(5)) {
    case 0:
        if (offset < size) input[offset] = (char)random_below(256);
        return size;
    case 1: {
        size_t length = random_below(size - offset + 1);
        memmove(input + offset, input + offset + length, size - offset - length);
        return size - length;
    }
    default: {
        const char *token = TOKENS[random_below(ARRAY_LENGTH(TOKENS))];
        size_t length = strlen(token), repeat_count = random_below(16) ? 1 : 20;
        for (; repeat_count && size + length <= MAX_INPUT_SIZE; repeat_count--) {
            memmove(input + offset + length, input + offset, size - offset);
            memcpy(input + offset, token, length);
            size += length;
        }
        return size;
    }
    }
}

/* Both buffers have exactly `size` bytes, so that the sanitizer detects any overrun. */
static ScanStatus scan_in_exact_buffers(const char *input, size_t size) {
    char *xml = memcpy(malloc(size), input, size), *text = malloc(size);
    ScanResult result = scan_ocr_xml(xml, size, text);
    if (result.text_length > size || result.stop_offset > size) abort();
    free(xml);
    free(text);
    return result.status;
}

int main(int argc, char **argv) {
    static char sample[1 << 20], input[MAX_INPUT_SIZE];
    long status_counts[SCAN_ENTITIES + 1] = {0};
    for (int index = 2; index < argc; index++) {
        FILE *file = fopen(argv[index], "rb");
        if (!file) return perror(argv[index]), 1;
        size_t sample_size = fread(sample, 1, sizeof sample, file);
        fclose(file);
        for (long iteration = atol(argv[1]); iteration > 0; iteration--) {
            /* A range of the sample that starts at a tag. */
            size_t start = random_below(2) ? 0 : random_below(sample_size + 1);
            size_t size = random_below(MAX_INPUT_SIZE);
            while (start < sample_size && sample[start] != '<') start++;
            if (size > sample_size - start) size = sample_size - start;
            memcpy(input, sample + start, size);
            for (size_t count = random_below(12); count; count--) size = mutate_input(input, size);
            status_counts[scan_in_exact_buffers(input, size)]++;
        }
    }
    for (size_t status = 0; status < ARRAY_LENGTH(status_counts); status++)
        printf("%ld\n", status_counts[status]);
    return 0;
}
