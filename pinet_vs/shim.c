/* Registers the `pinet` namespace, which only a native plugin can own, and forwards every call to
 * pinet_vs.bridge. It needs no Python headers and links no libpython: the few stable-ABI symbols
 * are looked up in the running process, so one binary serves every Python version. */
#define _GNU_SOURCE
#include "VapourSynth4.h"

#ifdef _WIN32
#include <windows.h>
static void *lookup(const char *name) {
    HMODULE python = GetModuleHandleW(L"python3.dll");
    return python ? (void *)GetProcAddress(python, name) : NULL;
}
#else
#include <dlfcn.h>
static void *lookup(const char *name) { return dlsym(RTLD_DEFAULT, name); }
#endif

#define IMPORT(result, name, ...) result (*name)(__VA_ARGS__) = (result (*)(__VA_ARGS__))lookup(#name)

/* These must match the functions in filters.py; tests/vs/test_plugin.py holds them to it. */
#define OPTIONS \
    "gap:int:opt;model:data:opt;preset:data:opt;device:data:opt;fp16:int:opt;cuts:data:opt;" \
    "detect_cuts:int:opt;dedup:int:opt;shutter:float:opt;middle:func:opt;timecodes:data:opt;"
static const char *const FILTERS[][2] = {
    {"Interpolate", "clip:vnode;factor:float:opt;fps_num:int:opt;fps_den:int:opt;ending:data:opt;" OPTIONS},
    {"Retime", "clip:vnode;times:float[]:opt;frames:float[]:opt;speeds:float[]:opt;" OPTIONS},
    {"Flow", "clip:vnode;model:data:opt;device:data:opt;"},
};

/* Python hands its filter over by calling core.pinet.Bind_(fn). Calling that VSFunction then lets
 * VapourSynth's own binding convert the arguments and the result. */
static _Thread_local VSFunction *bound;

static void VS_CC receive(const VSMap *in, VSMap *out, void *data, VSCore *core, const VSAPI *api) {
    if (bound) api->freeFunction(bound);
    bound = api->mapGetFunction(in, "fn", 0, NULL);
}

static VSFunction *fetch(const char *name, VSMap *out, const VSAPI *api) {
    IMPORT(int, Py_IsInitialized, void);
    IMPORT(int, PyGILState_Ensure, void);
    IMPORT(void, PyGILState_Release, int);
    IMPORT(void *, PyImport_ImportModule, const char *);
    IMPORT(void *, PyObject_CallMethod, void *, const char *, const char *, ...);
    IMPORT(void, PyErr_PrintEx, int);
    IMPORT(void, Py_DecRef, void *);
    if (!Py_IsInitialized || !Py_IsInitialized()) {
        api->mapSetError(out, "pinet: needs a Python host (python, vspipe or VSScript)");
        return NULL;
    }
    int gil = PyGILState_Ensure();
    void *bridge = PyImport_ImportModule("pinet_vs.bridge");
    void *result = bridge ? PyObject_CallMethod(bridge, "bind", "s", name) : NULL;
    if (!result) PyErr_PrintEx(0);
    Py_DecRef(result);
    Py_DecRef(bridge);
    PyGILState_Release(gil);

    VSFunction *filter = bound;
    bound = NULL;
    if (!filter) api->mapSetError(out, "pinet: could not import pinet_vs (the traceback is on stderr)");
    return filter;
}

static void VS_CC forward(const VSMap *in, VSMap *out, void *name, VSCore *core, const VSAPI *api) {
    VSFunction *filter = fetch(name, out, api);
    if (!filter) return;
    api->callFunction(filter, in, out);
    api->freeFunction(filter);
    /* A raised exception would arrive with its traceback, so messages come back as a value. */
    if (!api->mapGetError(out) && api->mapNumElements(out, "error") > 0) {
        VSMap *copy = api->createMap();
        api->copyMap(out, copy);
        api->mapSetError(out, api->mapGetData(copy, "error", 0, NULL));
        api->freeMap(copy);
    }
}

VS_EXTERNAL_API(void) VapourSynthPluginInit2(VSPlugin *plugin, const VSPLUGINAPI *api) {
    api->configPlugin("pinet.interpolation", "pinet", "PINet frame interpolation", VS_MAKE_VERSION(0, 1),
                      VAPOURSYNTH_API_VERSION, 0, plugin);
    for (unsigned i = 0; i < sizeof FILTERS / sizeof *FILTERS; i++)
        api->registerFunction(FILTERS[i][0], FILTERS[i][1], "clip:vnode;", forward, (void *)FILTERS[i][0], plugin);
    api->registerFunction("Bind_", "fn:func;", "", receive, NULL, plugin);
}
