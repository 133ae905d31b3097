/* Opens the libraries at its arguments, has each call the next, closes them, and prints how many stay loaded. */
#include <dlfcn.h>
#include <stdio.h>

static void *libraries[32];
static int count, next;

static void call_next(void) {
  if (next < count) ((void (*)(void (*)(void)))dlsym(libraries[next++], "plugin_run"))(call_next);
}

int main(int argc, char **argv) {
  int still_loaded = 0;
  for (; count + 1 < argc; count++)
    if (!(libraries[count] = dlopen(argv[count + 1], RTLD_NOW))) return fprintf(stderr, "%s\n", dlerror());
  call_next();
  for (int i = 0; i < count; i++) dlclose(libraries[i]);
  for (int i = 0; i < count; i++) still_loaded += dlopen(argv[i + 1], RTLD_NOW | RTLD_NOLOAD) != 0;
  printf("%d\n", still_loaded);
}
