/*
 * A stand-in for libnvidia-ml.so.1, so that the real pynvml binding runs without a GPU.
 * Two cards, 400-600 W and 180-3090 MHz. Each keeps its state in files under /dev/labgpu/<index>/:
 *   limit (mW), persistence (0|1), utilization (percent),
 *   lock and lock_floor (the ends of the clock lock, MHz; 0 is none), which no call reads back,
 *   demand (the MHz at which it would run unlocked), clock (MHz that it reports, lock or no lock),
 *   error (an NVML code for every call), hang (seconds).
 * As on real cards, a limit and a lock are lost when the last client leaves and persistence is off.
 * The files are under /dev so that a unit's sandbox treats them as it treats /dev/nvidia*.
 */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
enum { CARDS = 2, FLOOR_MW = 400000, DEFAULT_MW = 600000 };
enum { LOWEST_MHZ = 180, BUSY_MHZ = 2400, HIGHEST_MHZ = 3090, STEP_MHZ = 15, MEMORY_MHZ = 14001 };
enum { MEMORY_CLOCK = 2 };

typedef struct { unsigned index; } card;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } pci;

static card cards[CARDS] = { { 0 }, { 1 } };
static int clients;

static FILE *open_state(card *c, const char *name, const char *mode)
{
	char path[64];

	mkdir("/dev/labgpu", 0755);
	snprintf(path, sizeof path, "/dev/labgpu/%u", c->index);
	mkdir(path, 0755);
	snprintf(path, sizeof path, "/dev/labgpu/%u/%s", c->index, name);
	return fopen(path, mode);
}

static unsigned get(card *c, const char *name, unsigned value)
{
	FILE *file = open_state(c, name, "r");

	if (file) {
		(void)!fscanf(file, "%u", &value);
		fclose(file);
	}
	return value;
}

static int put(card *c, const char *name, unsigned value)
{
	FILE *file = geteuid() ? NULL : open_state(c, name, "w");

	if (!file)
		return NO_PERMISSION;
	fprintf(file, "%u\n", value);
	fclose(file);
	return OK;
}

static int health(card *c)
{
	sleep(get(c, "hang", 0));
	return get(c, "error", OK);
}

static void uuid(card *c, char *out, unsigned size)
{
	snprintf(out, size, "GPU-0000000%u-aaaa-bbbb-cccc-dddddddddddd", c->index);
}

#define GETTER(name, value) \
	int name(card *c, unsigned *out) { *out = (value); return health(c); }

GETTER(nvmlDeviceGetIndex, c->index)
GETTER(nvmlDeviceGetPersistenceMode, get(c, "persistence", 0))
GETTER(nvmlDeviceGetPowerManagementLimit, get(c, "limit", DEFAULT_MW))
GETTER(nvmlDeviceGetEnforcedPowerLimit, get(c, "limit", DEFAULT_MW))
GETTER(nvmlDeviceGetPowerManagementDefaultLimit, DEFAULT_MW)
GETTER(nvmlDeviceGetPowerUsage, get(c, "limit", DEFAULT_MW) / 100 * 95)

int nvmlInitWithFlags(unsigned flags) { clients++; return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = CARDS; return OK; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "595.71.05"); return OK; }
int nvmlDeviceGetName(card *c, char *out, unsigned size) { snprintf(out, size, "Lab GPU"); return health(c); }
int nvmlDeviceGetUUID(card *c, char *out, unsigned size) { uuid(c, out, size); return health(c); }
int nvmlDeviceGetTemperature(card *c, int sensor, unsigned *out) { *out = 60; return health(c); }
int nvmlDeviceSetPersistenceMode(card *c, unsigned on) { return health(c) ?: put(c, "persistence", on); }

static int put_lock(card *c, unsigned low, unsigned high)
{
	return put(c, "lock_floor", low) ?: put(c, "lock", high);
}

int nvmlShutdown(void)
{
	if (--clients == 0)
		for (card *c = cards; c < cards + CARDS; c++)
			if (!get(c, "persistence", 0)) {
				put(c, "limit", DEFAULT_MW);
				if (get(c, "lock", 0))
					put_lock(c, 0, 0);
			}
	return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, card **out)
{
	if (index >= CARDS)
		return INVALID_ARGUMENT;
	*out = &cards[index];
	return OK;
}

int nvmlDeviceGetHandleByUUID(const char *wanted, card **out)
{
	char text[96];

	for (card *c = cards; c < cards + CARDS; c++) {
		uuid(c, text, sizeof text);
		if (!strcmp(text, wanted)) {
			*out = c;
			return OK;
		}
	}
	return NOT_FOUND;
}

int nvmlDeviceGetPciInfo_v3(card *c, pci *out)
{
	*out = (pci){ .bus = c->index + 1 };
	snprintf(out->bus_id, sizeof out->bus_id, "00000000:%02X:00.0", out->bus);
	return health(c);
}

int nvmlDeviceGetCpuAffinity(card *c, unsigned words, unsigned long *out)
{
	memset(out, 0, words * sizeof *out);
	out[0] = 0xFul << 4 * c->index;
	return health(c);
}

int nvmlDeviceGetUtilizationRates(card *c, unsigned out[2])
{
	out[0] = get(c, "utilization", 90);
	out[1] = 40;
	return health(c);
}

int nvmlDeviceGetMemoryInfo(card *c, unsigned long long out[3])
{
	out[0] = out[1] = 32ull << 30;
	out[2] = 0;
	return health(c);
}

int nvmlDeviceGetPowerManagementLimitConstraints(card *c, unsigned *low, unsigned *high)
{
	*low = FLOOR_MW;
	*high = DEFAULT_MW;
	return health(c);
}

int nvmlDeviceSetPowerManagementLimit(card *c, unsigned mw)
{
	if (mw < FLOOR_MW || mw > DEFAULT_MW)
		return INVALID_ARGUMENT;
	return health(c) ?: put(c, "limit", mw);
}

int nvmlDeviceGetClockInfo(card *c, unsigned type, unsigned *out)
{
	unsigned demand = get(c, "demand", BUSY_MHZ), lock = get(c, "lock", 0);

	if (type == MEMORY_CLOCK)
		*out = MEMORY_MHZ;
	else
		*out = get(c, "clock", 0) ?: (lock && lock < demand ? lock : demand);
	return health(c);
}

int nvmlDeviceGetMaxClockInfo(card *c, unsigned type, unsigned *out)
{
	*out = type == MEMORY_CLOCK ? MEMORY_MHZ : HIGHEST_MHZ;
	return health(c);
}

/* The highest comes first. A caller with too little room is told how much it needs. */
static int list_clocks(unsigned low, unsigned high, unsigned *count, unsigned *out)
{
	unsigned room = *count;

	*count = (high - low) / STEP_MHZ + 1;
	if (room < *count)
		return INSUFFICIENT_SIZE;
	for (unsigned n = 0; n < *count; n++)
		out[n] = high - n * STEP_MHZ;
	return OK;
}

int nvmlDeviceGetSupportedMemoryClocks(card *c, unsigned *count, unsigned *out)
{
	return health(c) ?: list_clocks(MEMORY_MHZ, MEMORY_MHZ, count, out);
}

int nvmlDeviceGetSupportedGraphicsClocks(card *c, unsigned memory, unsigned *count, unsigned *out)
{
	if (memory != MEMORY_MHZ)
		return NOT_FOUND;
	return health(c) ?: list_clocks(LOWEST_MHZ, HIGHEST_MHZ, count, out);
}

int nvmlDeviceSetGpuLockedClocks(card *c, unsigned low, unsigned high)
{
	if (low > high || high < LOWEST_MHZ || high > HIGHEST_MHZ)
		return INVALID_ARGUMENT;
	return health(c) ?: put_lock(c, low, high);
}

int nvmlDeviceResetGpuLockedClocks(card *c)
{
	return health(c) ?: put_lock(c, 0, 0);
}
