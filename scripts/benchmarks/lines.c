/* A valgrind tool that counts the cache lines that change threads, as if each thread had a core with
 * a cache of no limit. The main thread is left out. counts.py builds and runs it.
 *
 * A line changes cores when a thread reads one that only others hold, or writes one that others hold.
 * That is "streamed" if the thread has just taken an adjacent line, since a processor then fetches
 * ahead, and otherwise "scattered". Both totals are printed each time that BOUNDARY is called.
 */

#include "pub_tool_basics.h"
#include "pub_tool_debuginfo.h"
#include "pub_tool_hashtable.h"
#include "pub_tool_libcassert.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_machine.h"
#include "pub_tool_mallocfree.h"
#include "pub_tool_tooliface.h"

#define BOUNDARY "tessera_count_boundary"

enum { LINE_BYTES = 64, PAGE_LINES = 64, RECENT = 8, FIRST_THREAD = 2, MAX_THREADS = 64 };

/* It begins as a VgHashNode does. */
typedef struct Page {
    struct Page *next;
    UWord number;
    /* For each line, a bit for each thread that holds it. */
    ULong holders[PAGE_LINES];
} Page;

static VgHashTable *pages;
/* The running thread's bit, and the last lines that it has taken. */
static ULong running;
static UWord recent[RECENT], taken;
static ULong scattered, streamed;

static ULong *holders_of(UWord line) {
    Page *page = VG_(HT_lookup)(pages, line / PAGE_LINES);
    if (!page) {
        page = VG_(calloc)("lines.page", 1, sizeof *page);
        page->number = line / PAGE_LINES;
        VG_(HT_add_node)(pages, page);
    }
    return &page->holders[line % PAGE_LINES];
}

static void take(UWord line) {
    Bool is_adjacent = False;
    for (Int at = 0; at < RECENT; at++) {
        /* An atomic operation reads and then writes, and moves its line once. */
        if (recent[at] == line)
            return;
        is_adjacent |= recent[at] == line - 1 || recent[at] == line + 1;
    }
    recent[taken++ % RECENT] = line;
    *(is_adjacent ? &streamed : &scattered) += 1;
}

static void on_access(Addr address, UWord size, UWord is_write) {
    if (!running)
        return;
    for (UWord line = address / LINE_BYTES; line <= (address + size - 1) / LINE_BYTES; line++) {
        ULong *holders = holders_of(line);
        if ((*holders & ~running) && (is_write || !(*holders & running)))
            take(line);
        *holders = is_write ? running : *holders | running;
    }
}

static void on_boundary(void) {
    VG_(printf)("lines: %llu %llu\n", scattered, streamed);
}

static void on_thread(ThreadId thread, ULong blocks) {
    tl_assert(thread < FIRST_THREAD + MAX_THREADS);
    ULong bit = thread < FIRST_THREAD ? 0 : 1ULL << (thread - FIRST_THREAD);
    if (bit != running)
        VG_(memset)(recent, 0, sizeof recent);
    running = bit;
}

static void add_call(IRSB *block, const HChar *name, void *helper, IRExpr **args, IRExpr *guard) {
    IRDirty *call = unsafeIRDirty_0_N(0, name, VG_(fnptr_to_fnentry)(helper), args);
    if (guard)
        call->guard = guard;
    addStmtToIRSB(block, IRStmt_Dirty(call));
}

static void add_access(IRSB *block, IRExpr *address, IRType type, Bool is_write, IRExpr *guard) {
    IRExpr **args =
        mkIRExprVec_3(address, mkIRExpr_HWord(sizeofIRType(type)), mkIRExpr_HWord(is_write));
    add_call(block, "on_access", on_access, args, guard);
}

static IRSB *instrument(VgCallbackClosure *closure, IRSB *in, const VexGuestLayout *layout,
                        const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word,
                        IRType host_word) {
    IRSB *out = deepCopyIRSBExceptStmts(in);
    for (Int at = 0; at < in->stmts_used; at++) {
        IRStmt *statement = in->stmts[at];
        const HChar *name;
        addStmtToIRSB(out, statement);
        if (statement->tag == Ist_IMark) {
            Addr address = statement->Ist.IMark.addr;
            if (VG_(get_fnname_if_entry)(VG_(current_DiEpoch)(), address, &name) &&
                VG_(strcmp)(name, BOUNDARY) == 0)
                add_call(out, "on_boundary", on_boundary, mkIRExprVec_0(), NULL);
        } else if (statement->tag == Ist_WrTmp && statement->Ist.WrTmp.data->tag == Iex_Load) {
            IRExpr *load = statement->Ist.WrTmp.data;
            add_access(out, load->Iex.Load.addr, load->Iex.Load.ty, False, NULL);
        } else if (statement->tag == Ist_Store) {
            IRType type = typeOfIRExpr(in->tyenv, statement->Ist.Store.data);
            add_access(out, statement->Ist.Store.addr, type, True, NULL);
        } else if (statement->tag == Ist_CAS) {
            /* It is aligned, so any byte tells its line. The masked lanes below are too. */
            add_access(out, statement->Ist.CAS.details->addr, Ity_I8, True, NULL);
        } else if (statement->tag == Ist_LoadG) {
            IRLoadG *load = statement->Ist.LoadG.details;
            add_access(out, load->addr, Ity_I8, False, load->guard);
        } else if (statement->tag == Ist_StoreG) {
            IRStoreG *store = statement->Ist.StoreG.details;
            add_access(out, store->addr, Ity_I8, True, store->guard);
        } else if (statement->tag == Ist_LLSC && statement->Ist.LLSC.storedata) {
            add_access(out, statement->Ist.LLSC.addr, Ity_I8, True, NULL);
        }
    }
    return out;
}

static void begin(void) {
    pages = VG_(HT_construct)("lines.pages");
}

static void end(Int status) {}

static void describe(void) {
    VG_(details_name)("lines");
    VG_(details_description)("the cache lines that change threads");
    VG_(details_copyright_author)("");
    VG_(details_bug_reports_to)("Tessera's maintainers");
    VG_(basic_tool_funcs)(begin, instrument, end);
    VG_(track_start_client_code)(on_thread);
}

VG_DETERMINE_INTERFACE_VERSION(describe)
