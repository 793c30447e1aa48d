/* The Python module diachro_fast._keywords: searches a str for many short keywords in one pass.
 *
 * Every text is searched before it is dated, and nearly none holds a keyword, so only the speed of
 * a miss matters. The search hashes the 4-gram at every third character. Each occurrence of a
 * 6-character keyword contains exactly one of those 4-grams, at offset 0, 1 or 2.
 *
 * It reads the characters of the str in place, which the limited API does not allow. */
#include <Python.h>
#include <stdint.h>
#include <string.h>

#define KEYWORD_LENGTH 6
#define NGRAM_LENGTH 4
#define STRIDE (KEYWORD_LENGTH - NGRAM_LENGTH + 1)
#define BLOCK_SIZE 4
#define MAX_KEYWORD_COUNT 64
#define HASH_BITS 15
#define HASH_MULTIPLIER UINT64_C(0x9E3779B97F4A7C15)
#define LOWERCASE_BIT 0x20
#define CAPSULE_NAME "diachro_fast._keywords.KeywordIndex"

typedef struct {
    /* Indexed by bytes per character / 2, then by the hash of a 4-gram. Bit n is set if some
     * keyword has a 4-gram with that hash at offset n. */
    uint8_t offset_masks[3][1 << HASH_BITS];
    uint64_t keys[MAX_KEYWORD_COUNT];
    Py_ssize_t keyword_count;
} KeywordIndex;

/* Hashes the 4-gram at `index` of `characters`, which are `width` bytes each, ignoring case. */
static inline size_t hash_ngram(const char *characters, int width, Py_ssize_t index) {
    uint64_t words[2] = {0, 0};
    memcpy(words, characters + index * width, (size_t)(NGRAM_LENGTH * width));
    uint64_t lowercase_bits = width == 1 ? UINT64_C(0x20202020) : UINT64_C(0x0020002000200020);
    uint64_t ngram = (words[0] ^ words[1] << 16) | lowercase_bits;
    return (size_t)(ngram * HASH_MULTIPLIER >> (64 - HASH_BITS));
}

/* Packs the low bytes of the KEYWORD_LENGTH characters at `start`, ignoring case. */
static uint64_t pack_key(const void *characters, int width, Py_ssize_t start) {
    uint64_t key = 0;
    for (Py_ssize_t index = start; index < start + KEYWORD_LENGTH; index++)
        key = key << 8 | (uint8_t)(PyUnicode_READ(width, characters, index) | LOWERCASE_BIT);
    return key;
}

/* Appends (start, keyword index) to `matches` for each keyword at `start`. Returns -1 on error. */
static int append_matches(const KeywordIndex *index, PyObject *text, Py_ssize_t start,
                          PyObject *matches) {
    if (start < 0 || start + KEYWORD_LENGTH > PyUnicode_GET_LENGTH(text)) return 0;
    uint64_t key = pack_key(PyUnicode_DATA(text), (int)PyUnicode_KIND(text), start);
    for (Py_ssize_t keyword = 0; keyword < index->keyword_count; keyword++) {
        if (index->keys[keyword] != key) continue;
        PyObject *match = Py_BuildValue("nn", start, keyword);
        int status = match ? PyList_Append(matches, match) : -1;
        Py_XDECREF(match);
        if (status < 0) return -1;
    }
    return 0;
}

/* `width` is a constant at each call, so that the compiler specializes the loop. */
static inline int search_text(const KeywordIndex *index, PyObject *text, int width,
                              PyObject *matches) {
    const char *characters = PyUnicode_DATA(text);
    const uint8_t *offset_masks = index->offset_masks[width / 2];
    Py_ssize_t last_position = PyUnicode_GET_LENGTH(text) - NGRAM_LENGTH;
    for (Py_ssize_t position = 0; position <= last_position; position += STRIDE) {
        /* One branch for a block of 4-grams. */
        for (; position + BLOCK_SIZE * STRIDE <= last_position; position += BLOCK_SIZE * STRIDE) {
            unsigned block_mask = 0;
            for (int step = 0; step < BLOCK_SIZE * STRIDE; step += STRIDE)
                block_mask |= offset_masks[hash_ngram(characters, width, position + step)];
            if (block_mask) break;
        }
        unsigned mask = offset_masks[hash_ngram(characters, width, position)];
        for (int offset = STRIDE - 1; offset >= 0; offset--)
            if (mask >> offset & 1 && append_matches(index, text, position - offset, matches) < 0)
                return -1;
    }
    return 0;
}

static PyObject *find_keywords(PyObject *Py_UNUSED(module), PyObject *const *args,
                               Py_ssize_t arg_count) {
    if (arg_count != 2 || !PyUnicode_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "find_keywords takes an index and a str");
    const KeywordIndex *index = PyCapsule_GetPointer(args[0], CAPSULE_NAME);
    PyObject *text = args[1], *matches = index ? PyList_New(0) : NULL;
    if (!matches) return NULL;
    int width = (int)PyUnicode_KIND(text);
    int status = width == 1   ? search_text(index, text, 1, matches)
                 : width == 2 ? search_text(index, text, 2, matches)
                              : search_text(index, text, 4, matches);
    if (status < 0) Py_CLEAR(matches);
    return matches;
}

static void add_keyword(KeywordIndex *index, PyObject *keyword) {
    for (int width = 1; width <= 4; width *= 2) {
        union {
            Py_UCS1 narrow[KEYWORD_LENGTH];
            Py_UCS2 wide[KEYWORD_LENGTH];
            Py_UCS4 widest[KEYWORD_LENGTH];
        } characters;
        for (int position = 0; position < KEYWORD_LENGTH; position++) {
            Py_UCS4 character = PyUnicode_READ_CHAR(keyword, position);
            if (width == 1) characters.narrow[position] = (Py_UCS1)character;
            else if (width == 2) characters.wide[position] = (Py_UCS2)character;
            else characters.widest[position] = character;
        }
        for (int offset = 0; offset < STRIDE; offset++) {
            size_t hash = hash_ngram((const char *)&characters, width, offset);
            index->offset_masks[width / 2][hash] |= (uint8_t)(1 << offset);
        }
    }
    index->keys[index->keyword_count++] =
        pack_key(PyUnicode_DATA(keyword), (int)PyUnicode_KIND(keyword), 0);
}

static void free_index(PyObject *capsule) {
    PyMem_Free(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

static PyObject *build_index(PyObject *Py_UNUSED(module), PyObject *keywords) {
    if (!PyList_Check(keywords) || PyList_GET_SIZE(keywords) > MAX_KEYWORD_COUNT)
        return PyErr_Format(PyExc_ValueError, "keywords must be a list of at most %d items, got %R",
                            MAX_KEYWORD_COUNT, keywords);
    KeywordIndex *index = PyMem_Calloc(1, sizeof *index);
    if (!index) return PyErr_NoMemory();
    for (Py_ssize_t position = 0; position < PyList_GET_SIZE(keywords); position++) {
        PyObject *keyword = PyList_GET_ITEM(keywords, position);
        if (!PyUnicode_Check(keyword) || PyUnicode_GET_LENGTH(keyword) != KEYWORD_LENGTH) {
            PyMem_Free(index);
            return PyErr_Format(PyExc_ValueError, "keywords must have %d characters each, got %R",
                                KEYWORD_LENGTH, keyword);
        }
        add_keyword(index, keyword);
    }
    PyObject *capsule = PyCapsule_New(index, CAPSULE_NAME, free_index);
    if (!capsule) PyMem_Free(index);
    return capsule;
}

static PyMethodDef METHODS[] = {
    {"build_index", build_index, METH_O, "Index a list of 6-character keywords."},
    {"find_keywords", (PyCFunction)(void (*)(void))find_keywords, METH_FASTCALL,
     "Return (offset, keyword index) for each keyword in a text."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_keywords", .m_methods = METHODS};

PyMODINIT_FUNC PyInit__keywords(void) { return PyModuleDef_Init(&MODULE); }
