// SPDX-License-Identifier: GPL-2.0
/*
 * amdgpu's hwmon files on the PCI host bridge, which has no driver and so can really be suspended.
 * As in Linux 6.12, reading or writing a value wakes the device.
 */
#include <linux/hwmon-sysfs.h>
#include <linux/hwmon.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/pm_runtime.h>

enum { CAP, LOWEST, HIGHEST, DEFAULT, DRAW, EDGE };
enum { WATT = 1000000 };

static u32 values[] = { 291 * WATT, 261 * WATT, 334 * WATT, 291 * WATT, 250 * WATT, 64000 };
static struct pci_dev *bridge;
static struct device *sensors;

static int wakings;
module_param(wakings, int, 0444);

static void visit(void)
{
	wakings += pm_runtime_suspended(&bridge->dev);
	pm_runtime_get_sync(&bridge->dev);
	pm_runtime_put_sync(&bridge->dev);
}

static ssize_t value_show(struct device *device, struct device_attribute *attribute, char *text)
{
	visit();
	return sysfs_emit(text, "%u\n", values[to_sensor_dev_attr(attribute)->index]);
}

static ssize_t value_store(struct device *device, struct device_attribute *attribute,
			   const char *text, size_t length)
{
	u32 cap;
	int err = kstrtou32(text, 10, &cap);

	if (err)
		return err;
	visit();
	cap -= cap % WATT;
	if (cap < values[LOWEST] || cap > values[HIGHEST])
		return -EINVAL;
	values[CAP] = cap;
	return length;
}

static SENSOR_DEVICE_ATTR_RW(power1_cap, value, CAP);
static SENSOR_DEVICE_ATTR_RO(power1_cap_min, value, LOWEST);
static SENSOR_DEVICE_ATTR_RO(power1_cap_max, value, HIGHEST);
static SENSOR_DEVICE_ATTR_RO(power1_cap_default, value, DEFAULT);
static SENSOR_DEVICE_ATTR_RO(power1_average, value, DRAW);
static SENSOR_DEVICE_ATTR_RO(temp1_input, value, EDGE);

static struct attribute *card_attrs[] = {
	&sensor_dev_attr_power1_cap.dev_attr.attr,
	&sensor_dev_attr_power1_cap_min.dev_attr.attr,
	&sensor_dev_attr_power1_cap_max.dev_attr.attr,
	&sensor_dev_attr_power1_cap_default.dev_attr.attr,
	&sensor_dev_attr_power1_average.dev_attr.attr,
	&sensor_dev_attr_temp1_input.dev_attr.attr,
	NULL,
};
ATTRIBUTE_GROUPS(card);

static int __init start(void)
{
	bridge = pci_get_domain_bus_and_slot(0, 0, 0);
	if (!bridge)
		return -ENODEV;
	sensors = hwmon_device_register_with_groups(&bridge->dev, "amdgpu", NULL, card_groups);
	if (IS_ERR(sensors))
		pci_dev_put(bridge);
	return PTR_ERR_OR_ZERO(sensors);
}

static void __exit stop(void)
{
	hwmon_device_unregister(sensors);
	pm_runtime_forbid(&bridge->dev);
	pci_dev_put(bridge);
}

module_init(start);
module_exit(stop);
MODULE_LICENSE("GPL");
MODULE_DESCRIPTION("An AMD card's power limit without hardware");
