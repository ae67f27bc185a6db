"""What lint finds, and what it leaves alone. A `»` stands just before each literal to be found."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from hosttune.cli.main import cli

# Each line is a script of its own.
SHELL_LINES = r"""
docker run --rm --cpuset-cpus=»4-15 img
docker run --cpuset-cpus "»4-7,20-23" img
podman update --cpuset-cpus='»3' web
docker run --name test --cpuset-cpus »0-3 img echo hi
"$ENGINE" run "--cpuset-cpus=»0-3" img
docker run --cpus=4 --cpuset-mems=0-1 --cpu-shares 512 --gpus '"device=0,1"' img
docker run --cpuset-cpus="$(hosttune get ci)" --cgroup-parent=hosttune-ci.slice img
docker update --cpuset-cpus="" web
docker inspect -f '{{.HostConfig.CpusetCpus}}' web
docker buildx create --driver-opt cpuset-cpus=»4-15
docker buildx create --driver-opt=network=host,cpuset-cpus=»4-15,memory=8g
docker buildx create --driver-opt '"cpuset-cpus=»4-15,20-31"'
docker buildx create --driver-opt "cpuset-cpus=$cpus" --driver-opt cpuset-mems=0
podman run --cgroup-conf=cpuset.cpus=»0-3 img
gitlab-runner register --docker-cpuset-cpus »4-15 --docker-cpus 4
kubelet --cpu-manager-policy=static --reserved-cpus=»0,1
kubelet --reserved-cpus »0-3 --kube-reserved=cpu=2
kubelet --reserved-cpus="$(hosttune get prod)"
k3s server --kubelet-arg=reserved-cpus=»0-1 --kubelet-arg max-pods=20
k3s agent --kubelet-arg "reserved-cpus=»4"
k0s install worker --kubelet-extra-args="--v=2 --reserved-cpus=»0-1"
k0s install worker --kubelet-extra-args=--reserved-cpus=»0-1
minikube start --extra-config=kubelet.reserved-cpus=»0-1
INSTALL_K3S_EXEC="server --kubelet-arg=reserved-cpus=»0-1" sh install.sh
grep reserved-cpus=0-1 config.yaml
taskset -c »0-3 make
/usr/bin/taskset --cpu-list »0-30:2 make
taskset »0xff make
taskset »ff make
taskset »00000001,00000000 make
taskset -p »03 700
taskset -apc »0,3 $$
taskset --pid --cpu-list »1 "$pid"
pgrep sglang | xargs -n1 taskset -cp »0-3
pgrep sglang | xargs -I{} taskset -cp »0-3 {}
pgrep sglang | xargs -I{} taskset -cp {}
taskset -p 700
taskset -cp 1234 2>/dev/null | cut -d: -f2
taskset -p $$ >out
taskset --help
taskset -c "$1" sleep 10
taskset -c 0-$(($(nproc) - 1)) make -j 4
taskset -c `hosttune get ci` make
taskset "$(hosttune get ci mask)" grep -c 3 file
command -v taskset >/dev/null
require taskset bc
apt-get install -y numactl taskset 3
sudo -u ci nice -n 5 taskset -c »2 make
retry 3 taskset -c »2 make
if ! taskset -c »2 true; then exit 1; fi
docker exec web taskset -c »2 make
"${TASKSET:-taskset}" -c »2 make
out=$(taskset -c »2 make)
echo "took $(taskset -c »2 make)"
echo `taskset -c »2 make`
diff <(taskset -c »2 a) <(taskset -c »3 b)
numactl -C »0-3 app
numactl -C»0-3 app
numactl -m 0 -lC »0-3 app
numactl --membind 0 --physcpubind=»0-3,8 app
numactl --physcpu '»!0-3' app
numactl $MEMORY -C »0-3 app
numactl --cpunodebind=0 --membind=0 -N 1 app
numactl -N 0 make -C 3
numactl -C all app
numactl -C +0-3 app
numactl --hardware
echo »4-15 > /sys/fs/cgroup/ci/cpuset.cpus
echo -n "»4-15" >"$cg/cpuset.cpus"
echo »4-15|sudo tee -a /sys/fs/cgroup/ci/cpuset.cpus >/dev/null
printf '%s\n' »4-15 > cpuset.cpus
printf '»4-15\n' > cpuset.cpus
tee cpuset.cpus <<< »4-15
sudo sh -c 'echo »4-15 > /sys/fs/cgroup/ci/cpuset.cpus'
cgset -r cpuset.cpus=»4-15 ci
echo 0 > /sys/fs/cgroup/ci/cpuset.mems
echo 1 > /sys/fs/cgroup/cpuset/cpuset.cpu_exclusive
echo root > cpuset.cpus.partition
echo 1 2> cpuset.cpus
cat /sys/fs/cgroup/cpuset.cpus.effective > ci/cpuset.cpus
[ "$(cat cpuset.cpus)" = 4-15 ]
echo »4500000 | tee /sys/devices/system/cpu/cpu*/cpufreq/scaling_max_freq
echo »4500000 > /sys/devices/system/cpu/cpu4/cpufreq/scaling_max_freq
for f in /sys/devices/system/cpu/cpufreq/*/scaling_max_freq; do echo »4500000 > "$f"; done
for c in »{4..15}; do echo "$1" > /sys/devices/system/cpu/cpu$c/cpufreq/scaling_max_freq; done
echo "$cap" > /sys/devices/system/cpu/cpufreq/policy»4/scaling_max_freq
echo "$cap" > /sys/devices/system/cpu/cpu$n/cpufreq/scaling_max_freq
echo 2147483647 > /sys/devices/system/cpu/cpu$n/cpufreq/scaling_max_freq
cat /sys/devices/system/cpu/cpu0/cpufreq/scaling_max_freq
echo 600000 > /sys/devices/system/cpu/cpu0/cpufreq/scaling_min_freq
systemctl set-property --runtime ci.slice AllowedCPUs=»4-15 CPUQuota=200%
systemd-run -p "CPUAffinity=»0 1 2" app
systemd-run --property=AllowedCPUs=»0-3 app
systemctl set-property ci.slice AllowedCPUs= AllowedMemoryNodes=0
systemctl show -p AllowedCPUs ci.slice
echo "CPUAffinity=»0 1" >> /etc/systemd/system.conf
printf '[Service]\nAllowedCPUs=%s\n' »0-3 | sudo tee "$dropin"
sed -i 's/^#CPUAffinity=.*/CPUAffinity=»0-3/' /etc/systemd/system.conf
sed -i 's/CPUAffinity=0-3//' /etc/systemd/system.conf
cpupower frequency-set -u »4.5GHz
cpupower -c 4-15 frequency-set --max=»4500000
cpupower frequency-set -g userspace -f »3000MHz
cpupower --cpu »4-15 frequency-set -u "$cap"
cpupower -c all frequency-set -g performance -d 600MHz
cpupower -c 0 frequency-info -f
cpufreq-set -c 0 -u »2GHz
nvidia-smi -i 0 -pl »400
sudo nvidia-smi --power-limit=»412.5
nvidia-smi -i 0,1 -pm 1
nvidia-smi -i 1 -pl "$watts"
nvidia-smi --query-gpu=power.limit --format=csv -l 5
mvn -pl 400
export OMP_PLACES="»{0:4},{4:4}"
OMP_PLACES=»{0}:8:2 ./solver
env GOMP_CPU_AFFINITY="»0 3 1-2 4-15:2" ./solver
export KMP_AFFINITY="»granularity=fine,proclist=[0,1,2],explicit"
export OMP_PLACES='cores(4)' OMP_NUM_THREADS=8 OMP_PROC_BIND=close CUDA_VISIBLE_DEVICES=0,1
export KMP_AFFINITY=granularity=fine,compact,1,0
docker run -e VLLM_CPU_OMP_THREADS_BIND='»0-29|32-61' img
export VLLM_CPU_OMP_THREADS_BIND=auto VLLM_CPU_KVCACHE_SPACE=40
vllm serve m --numa-bind --numa-bind-nodes 0 1 --numa-bind-cpus »0-3 4-7
llama-server -m m.gguf -C »0xff -Crb »0-7 -c 4096
./server --cpu-range »0-7 --cpu-mask-batch »ff --spec-draft-cpu-range »8-
llama-cli -t 8 --cpu-strict 1 --n-cpu-moe 16
make -C 3 llama-server
grep -C 3 llama-server log
journalctl -u llama-server | grep -C 3 error
taskset -c "${CPUS:-»4-15}" make
taskset -c "${A:-${B-»4-15}}" make
taskset -c "${CPUS:?such as 4-15}" make
CPUS=»4-15; taskset -c "$CPUS" a; taskset -c ${CPUS} b
A=»4-15; B=$A; docker run --cpuset-cpus=$B img
readonly FIRST=»4 LAST=15; taskset -c $FIRST-$LAST make
FIRST=4; taskset -c $FIRST-$(nproc) make
: "${CPUS:=»4-15}"; taskset -c $CPUS make
CPUS=${1:-»4-15}; taskset -c $CPUS make
CPUS=$(hosttune get ci || echo »4-15); taskset -c $CPUS make
CPUS=$(hosttune get ci) || CPUS=»4-15; taskset -c $CPUS make
CPUS=»4-15; [ -n "$1" ] && CPUS=$1; taskset -c $CPUS make
if x; then CPUS=»0-3; else CPUS=$(hosttune get ci); fi; taskset -c $CPUS make
case $1 in a) C=»0-3 ;; b|c) C=»4-7 ;; esac; taskset -c $C make
CPUS=4-15; CPUS=$(hosttune get ci); taskset -c $CPUS make
CPUS=4-15; read -r CPUS < file; taskset -c $CPUS make
taskset -c $CPUS make; CPUS=4-15
CPUS=4-15; cpuset=0-3; echo $CPUS $cpuset
JOBS=4; taskset -c "$CPUS" make -j $JOBS
GPU=0; nvidia-smi -i $GPU -pl $WATTS
pin() { taskset -c $CPUS "$@"; }; CPUS=»4-15; pin make
a() { local n=4; echo $n; }; b() { local n=$1; taskset -c $n x; }
a() { local n=4; echo $n; }; taskset -c $n x
for cpu in »0 1 2; do taskset -c $cpu work & done
for cpu in $(seq »4 15); do taskset -c $cpu work; done
for cpu in $(seq 0 $last); do taskset -c $cpu work; done
i=0; while true; do taskset -c $i work; i=$((i + 1)); done
i=0; while true; do taskset -c $i work; ((i++)); done
SETS=(»0-3 4-7); taskset -c "${SETS[$1]}" work
args=(--rm --cpuset-cpus »4-15); docker run "${args[@]}" img
args+=("--cpuset-cpus=»4-15")
OPTS="--rm --cpuset-cpus=»4-15"
PIN="taskset -c »4-15"
OPTS="»-c 4-15"; taskset $OPTS make
C=»0-3; docker run ${C:+--cpuset-cpus=$C} img
docker run ${OPTS:---cpuset-cpus=»0-3} img
ssh box "cd app && taskset -c »0-3 make"
bash -lc "sudo bash -c \"taskset -c »0-3 make\""
tmux new -d 'taskset -c »0-3 make'
echo 'taskset -c »0-3 make' | ssh box
echo 'taskset -c »0-3 make' > run.sh
docker run --cpuset-cpus="»0-3, 8" -e A="b c" img
docker run -it --rm --label "note=--cpuset-cpus=0-3" --cpuset-cpus »1 img
docker run --label-file f -m 4g --cpuset-cpus=»1 img
docker run img echo taskset -c 0-3 make
docker exec web grep -- --cpuset-cpus=0-3 /etc/runner
ssh box "grep AllowedCPUs=0-3 /etc/systemd/system/a.service"
systemctl show a | grep -q '^AllowedCPUs=0-3'
test "$(taskset -pc $$)" = "0-3"
git bisect run taskset -c »0-3 make
find . -name '*.sh' -exec taskset -c »1 {} \;
find . -exec grep -l 'taskset -c 0-3' {} +
sudo -E taskset -a -c -p »0-3 "$(pidof app)"
taskset -c »0 -p 1234
taskset -p -c 1234
exec chrt -f 10 taskset »0x0000000F "$@"
run_step "pin it" taskset -c »0 make
log_warn taskset -c 0-3 is gone
log_and_run taskset -c »0-3 make
CMD="docker run --cpuset-cpus=»0-3 img"; eval "$CMD"
MSG="please do not pass --cpuset-cpus=0-3"
USAGE="taskset -c 0-3 app is how it was done"; echo "$USAGE"
export DOCKER_CPUSET_CPUS=»0-3
cpuset_cpus=$(hosttune get ci); docker run --cpuset-cpus $cpuset_cpus img
MY_OMP_PLACES={0} OLD_CPUAffinity=1 app
export OMP_PLACES="${OMP_PLACES:-»{0:4\}}"
export GOMP_CPU_AFFINITY="${GOMP_CPU_AFFINITY:-»0-3}"
export VLLM_CPU_OMP_THREADS_BIND="$(hosttune get ci)"
list=»0-3; export KMP_AFFINITY="granularity=fine,proclist=[$list],explicit"
list=»0-3; export OMP_PLACES="{$list}"
declare -A sets=([ci]=»4-15 [web]=0-3); taskset -c "${sets[$1]}" make
declare -r CAP=»4500000; f=/sys/devices/system/cpu/cpu$n/cpufreq/scaling_max_freq; echo $CAP > $f
GHZ=»4.5; cpupower frequency-set -u ${GHZ}GHz
echo $((GHZ * 1000000)) > "$policy/scaling_max_freq"
echo »4500000 >> "$policy"/scaling_max_freq || true
{ echo »0-3 > cpuset.cpus; } 2>/dev/null
( C=»0-3; taskset -c $C make )
C=»0-3; function go { taskset -c $C x; }
C=0-3; C=; taskset -c "$C" make
n=0; for p in $pids; do taskset -cp $n $p; n=$((n+1)); done
curl -X POST -d '{"CpusetCpus": "»0-3"}' --unix-socket "$sock" "$url"
nvidia-smi -q -d POWER | grep 400
nvidia-smi -pm 1 && nvidia-smi -pl=»400
perf stat -C 0-3 -- llama-cli -t 4
llama-bench -m model -C »0x0F,0xF0
cat > /dev/null <<< "taskset -c 0-3 make"
# taskset -c 0-3 make
make # docker run --cpuset-cpus=0-3
echo "$#" a#b '#'; taskset -c »0-3 make
echo "try: taskset -c 0-3 make" >&2
echo taskset -c 0-3 make
echo "taskset -c 0-3 make" | tee -a build.log
die "taskset -c 0-3 failed"
announce "Never use taskset -c 0-3 here"
git commit -m "taskset -c 0-3 is gone"
sudo grep -rn -- --cpuset-cpus=0-3 .
[[ -n $x && $opt == --cpuset-cpus=0-3 ]]
taskset -c 0-3 make  # hosttune: allow
taskset -c »0-3 make  # hosttune: allowed
sudo cset shield -k on -c »2-7
cset shield --cpu=»2,3 --userset=bench
cset sh -c»2-7
HOST=»0-1; cset set -c $HOST -m 0 -s system
cset set system --cpu »0 --cpu_exclusive
cset shield --exec -- stress -c 4
cset shield -e stress -c 4
cset proc -s user -e -- sh -c 4
cset proc --move --pid 1234 --toset user
cset shield --shield --pid 1,2
cset set -l
vfio-isolate cpuset-modify --cpus »C0-3 /a.slice cpuset-modify --cpus=»C0,1 /b.slice
H=»0-3; G=»4-7; vfio-isolate -u u cpuset-modify --cpus C$H /a drop-caches irq-affinity mask "C$G"
vfio-isolate cpu-governor performance »C4-7 compact-memory
vfio-isolate cpu-governor performance cpuset-create --cpus N0 --mems N0 /a
vfio-isolate restore /run/undo
virsh vcpupin web 0 »6
virsh -c qemu:///system vcpupin --live web 1 »0-7,^3 --config
virsh vcpupin web --vcpu 1 --cpulist »7
virsh vcpupin --domain=web --vcpu 1 »7
virsh vcpupin --cpulist »7 web 1
virsh emulatorpin "$vm" »0-1 --live
virsh iothreadpin web 1 »2
virsh vcpupin web 0
virsh vcpupin web --vcpu 0 --live
virsh vcpupin web 0 r
virsh emulatorpin 3
virsh setvcpus web 4
for i in 0 1; do virsh vcpupin web $i $((i + 20)); done
virt-install --name a --vcpus 4 --cpuset »4-7
virt-install --vcpus 4,cpuset=»4,6-7,sockets=1
virt-install --cputune vcpupin0.vcpu=0,vcpupin0.cpuset=»4,vcpupin1.vcpu=1,vcpupin1.cpuset=»5
qm set 100 --cores 4 --affinity »0-3
qm create 100 -affinity »0,2
qm set 100 --delete affinity
echo 'affinity: »0-3' >> /etc/pve/qemu-server/100.conf
lxc config set web limits.cpu »0-3
incus profile set default limits.cpu=»1,3
lxc launch ubuntu: web -c limits.cpu=»2-2
lxc config set web limits.cpu 4
lxc launch ubuntu: web --config limits.cpu=4 -c limits.cpu.allowance=50%
for n in $(seq 1 4); do lxc config set web limits.cpu $n; done
for n in 1 2 4; do lxc config set web limits.cpu $n; done
lxc config set web raw.lxc "lxc.cgroup2.cpuset.cpus = »0-3"
lxc-cgroup -n web cpuset.cpus »0,3
echo "lxc.cgroup2.cpuset.cpus: »4,5" >> "$conf"
echo »2-3 > /proc/irq/24/smp_affinity_list
for irq in /proc/irq/*; do echo »0 | sudo tee $irq/smp_affinity_list; done
echo »0f > /proc/irq/$n/smp_affinity
echo »3 > /proc/irq/default_smp_affinity
echo ffffffff > /proc/irq/default_smp_affinity
m=1; for n in $irqs; do echo $m > /proc/irq/$n/smp_affinity; m=$((m * 2)); done
echo »3 > /sys/bus/workqueue/devices/writeback/cpumask
echo »60 > /sys/devices/system/cpu/intel_pstate/max_perf_pct
echo 100 > /sys/devices/system/cpu/intel_pstate/max_perf_pct
echo »100 > /sys/devices/system/cpu/intel_pstate/min_perf_pct
P=/sys/devices/system/cpu/intel_pstate; echo "»1" | sudo tee $P/no_turbo
echo »0 > /sys/devices/system/cpu/cpufreq/boost
for p in /sys/devices/system/cpu/cpufreq/policy*; do echo »1 > $p/boost; done
echo »0 > /sys/devices/system/cpu/cpu3/cpufreq/boost
old=$(cat /sys/devices/system/cpu/cpufreq/boost); echo $old > /sys/devices/system/cpu/cpufreq/boost
echo 1 > /run/bench/no_turbo; echo 1 > deps/boost; echo 1 > /dev/stune/top/schedtune.boost
echo »3000000 > /sys/devices/system/cpu/cpu0/cpufreq/scaling_min_freq
cpupower frequency-set -d »3GHz -u »3GHz
echo "$1" | tee /sys/devices/system/cpu/cpu[0-9]/cpufreq/scaling_max_freq
echo "$1" | tee /sys/devices/system/cpu/cpu»[2-5]/cpufreq/scaling_max_freq
echo 'L3:0=»0f;1=0f' > /sys/fs/resctrl/ci/schemata
echo 'MB:0=»40' > /sys/fs/resctrl/ci/schemata
echo »4-7 > /sys/fs/resctrl/ci/cpus_list
pqos -e 'llc:1=»0xf;mba@0:1=»30' -a 'core:1=»4-7;pid:2=700'
pqos -m all:0-3 -t 10
nvidia-smi -i 0 -lgc »300,1400
nvidia-smi --lock-gpu-clocks=»1400 && nvidia-smi -ac »877,1380
nvidia-smi -rgc -i 0
nvidia-smi -lgc tdp,unlimited
dcgmi config -g 2 --set -e 1 --powerlimit »300 -a »877,1380
dcgmi group -g 2 -a 0,1
dcgmi config --get -g 2
/opt/rocm/bin/rocm-smi -d 0 --setpoweroverdrive »150 --autorespond y
$ROCM_SMI --setperfdeterminism »1900
rocm-smi -d 0 --resetpoweroverdrive --setfan 150
amd-smi set -g 0 --power-cap »300
amd-smi set -o ppt0 »300 -g 0
amd-smi set -o »300 ppt0 -g 0
xpu-smi config -d 0 --powerlimit »180,1000
echo »150000000 | tee /sys/class/drm/card0/device/hwmon/hwmon*/power1_cap
echo $((»150 * 1000000)) > "$hwmon/power1_cap"
W=»150; echo $((W*1000*1000)) > "$hwmon/power1_cap"
W=»150; echo ${W}000000 > "$hwmon/power1_cap"
echo $(($1 * 1000000)) > "$hwmon/power1_cap"
echo 0 > "$hwmon/power1_cap"; cat "$hwmon/power1_cap_max" > "$hwmon/power1_cap"
echo »95000000 > /sys/class/drm/card0/device/hwmon/hwmon2/power1_max
echo 95000000 > /sys/class/hwmon/hwmon2/power1_max
echo isolated_cores=»2-5 >> /etc/tuned/realtime-variables.conf
printf '[cpu]\nboost=»0\n' > /etc/tuned/quiet/tuned.conf
isolated_cores=0; no_turbo=1; boost=1; affinity=4
GRUB_CMDLINE_LINUX="quiet isolcpus=»domain,2-5 nohz_full=»2-5 maxcpus=8"
t=(»0-3 4-7); taskset -c "${t[$(($1 % ${#t[@]}))]}" a
t=(»0-3 4-7); order=(1 0); taskset -c "${t[${order[$1]}]}" a
t=(»0-3 4-7); taskset -c "${t[RANK]}" a
t=(0-3 »4-7); taskset -c "${t[1]}" a
t=(»0xf »0xf0); taskset "${t[$1]}" a
t=(0-3 4-7); taskset -c "${#t[@]}" a
t[0]=»0-3; t[1]=»4-7; taskset -c "${t[$1]}" a
t+=(»0-3); t+=(»4-7); for c in "${t[@]}"; do taskset -c $c a; done
declare -A t; t[ci]=»0-3; t["web"]="»4-7"; t[$x]=»8; taskset -c "${t[$1]}" a
declare -A c; c[cpus]=»0-3; c[jobs]=4; taskset -c "${c[cpus]}" make -j "${c[jobs]}"
declare -A c=([jobs]=4 [mem]=8); taskset -c "${c[cpus]}" make
declare -A c=([cpus]=»0-3 [name]=web [jobs]=4); taskset -c "${c['cpus']}" make
read -ra t <<< "»0-3 4-7"; taskset -c ${t[$1]} a
IFS=: read -r name cpus jobs <<< "web:»0-3:4"; taskset -c $cpus make -j $jobs
rows=("a »0-3 4" "b »4-7 8"); for r in "${rows[@]}"; do read n c j <<< "$r"; taskset -c $c a; done
printf '%s\n' »0-3 »4-7 | while read -r c; do taskset -c $c a; done
mapfile -t t < <(printf '%s\n' »0-3 »4-7); taskset -c ${t[$1]} a
while read -r c; do taskset -c $c a; done < <(hosttune get ci)
CSET="sudo cset"; $CSET shield --cpu »2-3
cset -m shield --cpu=»2-3 --exec -- make -c 4
cset shield -e su bench -- -c 4
cset set --set=user --cpu=»4-7 && cset proc -m -f root -t user -k
vfio-isolate cpuset-create --cpus »M0f /a irq-affinity mask »Mf0
$VIRSH vcpupin "$vm" 0 »4
virsh 'vcpupin web 0 »4; emulatorpin web »0-1'
virsh vcpupin web 0 »^3,0-7
virsh vcpupin web --vcpu=0 --cpulist=»4-5
v=0; for c in »4 5 6; do virsh vcpupin web $v $c; v=$((v + 1)); done
virsh vcpupin web $v $((BASE + 2))
virsh guestvcpus web --cpulist 1-3 --disable
virsh setvcpu web --vcpulist 1-3 --enable
qm set $id --affinity=»0-3,8-11
pvesh set /nodes/a/qemu/100/config --affinity »0-3
lxc config set web limits.cpu=»0-3 limits.memory=4GiB
lxc config set web -- limits.cpu »0-3
lxc profile set ci limits.cpu "»0,2"
N=4; lxc config set web limits.cpu=$N
t=(2 4); lxc config set web limits.cpu "${t[$1]}"
lxc-start -n web -s lxc.cgroup2.cpuset.cpus=»0-3
echo -e "lxc.cgroup.cpuset.cpus = »0\nlxc.cgroup.memory.limit_in_bytes = 256" >> $path/$name/config
docker run --lxc-conf="lxc.cgroup.cpuset.cpus = »0,1" img
sed -i 's/^lxc.cgroup2.cpuset.cpus.*/lxc.cgroup2.cpuset.cpus: »4-7/' /etc/pve/lxc/101.conf
sed -i 's/^isolated_cores=.*/isolated_cores=»2-5/' /etc/tuned/realtime-variables.conf
grubby --update-kernel=ALL --args="isolcpus=»2-5 quiet"
grubby --update-kernel=ALL --remove-args="isolcpus=2-5 quiet"
sudo sh -c "echo »1 > /sys/devices/system/cpu/intel_pstate/no_turbo"
sudo tee /sys/devices/system/cpu/intel_pstate/no_turbo <<< »1
printf %s »50 | doas tee /sys/devices/system/cpu/intel_pstate/max_perf_pct
echo »0 | tee /sys/devices/system/cpu/cpu*/cpufreq/boost
cd /sys/devices/system/cpu/cpufreq; echo »0 > boost
cd /sys/devices/system/cpu/intel_pstate; echo »1 > ./no_turbo
cd build; echo 1 > boost
echo 1 > "$STATE_DIR/boost"
echo 1 > "$tmp/sys/class/x/cpumask"
f=$(ls /sys/class/drm/card0/device/hwmon/hwmon*/power1_cap); echo »150000000 > $f
f=$(find /sys/class/drm/card0/device/ -name power1_cap | head -1); echo »150000000 > "$f"
for f in $(find /proc/irq -name smp_affinity_list); do echo »0-1 > $f; done
for f in /proc/irq/*/smp_affinity_list; do echo »0-1 > $f; done
echo »150000000 > $(echo /sys/class/drm/card0/device/hwmon/hwmon*)/power1_cap
echo »0-1 > /proc/irq/$(awk '/eth0/ {print $1}' /proc/interrupts | tr -d :)/smp_affinity_list
m=1; for n in $irqs; do printf %X $m > /proc/irq/$n/smp_affinity; let "m=$m+$m"; done
m=1; for n in $irqs; do printf %X $m > /proc/irq/$n/smp_affinity; ((m <<= 1)); done
m=1; for n in $irqs; do printf %X $m > /proc/irq/$n/smp_affinity; let m*=2; done
c=0; for n in $irqs; do echo $c > /proc/irq/$n/smp_affinity_list; c=$(( (c + 1) % n )); done
c=0; for n in $irqs; do echo $c > /proc/irq/$n/smp_affinity_list; c=`expr $c + 1`; done
c=0; for n in $irqs; do echo $c > /proc/irq/$n/smp_affinity_list; c=$[c+1]; done
c=0; for n in $irqs; do echo $c > /proc/irq/$n/smp_affinity_list; : $((c++)); done
c=0; for n in $irqs; do echo $c > /proc/irq/$n/smp_affinity_list; ((c += step)); done
nvidia-smi -lgc »1500,2100 --mode=1
lo=»300; hi=1400; nvidia-smi -lgc $lo,$hi
dcgmi policy -g 1 --set 0,0 -P 250
dcgmi config -g 1 --set -P »250.5
dcgmi config --set --powerlimit=»250
PL=(»120 130); rocm-smi -d $i --autorespond=y --setpoweroverdrive ${PL[$i]}
rocm-smi --setpoweroverdrive 0
t=(»0-3 4-7); c=${t[$((RANK % ${#t[*]}))]}; numactl --physcpubind=$c a
t=(»0-3 4-7); taskset -c "${t[${LOCAL_RANK:-0}]}" a
t=(»0-3 4-7); taskset -c "${t[-1]}" a
t=(»0-3 4-7); taskset -c "${t[@]:$1:1}" a
t=(»0-3 4-7); for i in "${!t[@]}"; do taskset -c "${t[i]}" a; done
t=(0-3 4-7); for i in "${!t[@]}"; do taskset -c "$i" a; done
declare -a t=([0]=»0-3 [1]=4-7); taskset -c ${t[$1]} a
readonly -a t=(»0-3 4-7); c="${t[$1]:-»8}"; taskset -c $c a
t=("»0-3" "4-7"); bind="numactl -C ${t[$1]}"; $bind a
t=("--physcpubind=»0-3" "--physcpubind=»4-7"); numactl ${t[$1]} a
t[0]="numactl -C »0-3"; t[1]="taskset -c »4-7"; ${t[$1]} a
case $RANK in 0) c=»0-3;; 1) c=»4-7;; esac; taskset -c $c a
declare -A t; t+=([a]=»0-3); t+=([b]=»4-7); taskset -c ${t[$1]} a
declare -A t; t[web,cpus]=»0-3; t[web,port]=80; taskset -c "${t[$1,cpus]}" a
declare -A t; t[web_cpus]=»0-3; t[web_port]=80; taskset -c "${t[${1}_cpus]}" a
declare -A t; t[cpus]=$(hosttune get ci); t[jobs]=4; taskset -c "${t[cpus]}" a
t=(); for c in $(hosttune get ci); do t+=($c); done; taskset -c ${t[0]} a
t=(0 0); t=($(lscpu -p)); taskset -c ${t[0]} a
t[0]=0; read -ra t < /run/cpus; taskset -c ${t[0]} a
W=»150; W=$((W * 1000000)); echo $W > "$hwmon/power1_cap"
t=(»0-3); t=("${t[@]}" »4-7); taskset -c ${t[0]} a; taskset -c ${t[1]} a
for p in web:»0-3 db:»4-7; do docker update --cpuset-cpus "${p#*:}" "${p%:*}"; done
T=(»0-3=web »4-7=db); for e in "${T[@]}"; do taskset -c "${e%%=*}" x; done
for e in "web »0-3" "db »4-7"; do read -r n a <<< "$e"; taskset -c "$a" "$n"; done
for p in web:8080 db:5432; do taskset -c "$(hosttune get "${p%:*}")" serve "${p#*:}"; done
for p in "$@"; do taskset -c "${p#*:}" x; done
find /sys/devices -name scaling_max_freq | while read -r f; do echo »3000000 >"$f"; done
find . -name notes | while read -r f; do taskset -c "$f" x; echo 3000000 >"$f"; done
tuna isolate --cpus=»4-7; tuna show_threads --cpus=4-7
x86_energy_perf_policy --turbo-enable »0
CPU_SCALING_MAX_FREQ_ON_AC=»3000000; CPU_MAX_PERF_ON_BAT=»80; CPU_MAX_PERF_ON_AC=100
CPU_BOOST_ON_AC=»0
""".strip().splitlines()

# `== name` starts a scenario, and `-- name` another file of the same one.
FILES = r"""
== continued.sh
docker run \
  --cpuset-cpus \
  »4-15 img
taskset -c 0-3 \
  make  # hosttune: allow
# hosttune: allow
taskset -c 0-3 make
taskset -c »0-3 make
A=0-3  # hosttune: allow
B=0-3
taskset -c $A make
taskset -c $B make  # hosttune: allow
echo »4-15 |
  tee cpuset.cpus
args=(
  # --cpuset-cpus=0-3
  --cpuset-cpus »0-3
)
== heredocs.sh
cat <<EOF
Usage: don't do this:
taskset -c 0-3 make
EOF
cat > /etc/systemd/system/a.service <<-'EOF'
	[Service]
	Description=was taskset -c 0-3 app
	CPUAffinity=»0 1
	EOF
cat <<EOF | sudo tee compose.yml
services: {web: {cpuset: »0-3}}
EOF
ssh box <<EOF
nvidia-smi -pl »400
EOF
python3 - <<EOF
taskset -c 0-3
EOF
x=$((1 << 4))
taskset -c »1 make
== unbalanced.sh
echo it's "open
taskset -c »0-3 make
== tools/deploy
#!/usr/bin/env bash
taskset -c »0-3 make
== tools/python
#!/usr/bin/env python3
taskset -c 0-3
== nightly
*/5 * * * * root taskset -c »0-3 backup
== README.md
taskset -c 0-3 make
-- NOTES
taskset -c 0-3 make
-- tool.py
os.system("taskset -c 0-3 make")
== Makefile
CPUS ?= »4-15 # the rest
UNUSED := 0-3
LANE := $(shell hosttune get ci)
PIN = taskset -c »0-3
NVIDIA_SMI ?= nvidia-smi
$(info taskset -c 0-3 is gone)
define bench
	@numactl -C »1 $(1)
endef
build: WATTS = »400
build:
	@taskset -c $(CPUS) make \
		&& docker run --cpuset-cpus »2 img
	-$(NVIDIA_SMI) -pl ${WATTS}
	@echo "don't taskset -c 0-3"
	# taskset -c 0-3 make
	taskset -c $(LANE) make
	taskset -c $(or $(OTHER),»5) make
	c=»6; taskset -c $$c make
	taskset -c $${C:-»7} make
	taskset -c $$(hosttune get ci) make
one: ; taskset -c »8 make
== rules
all: dep
	taskset -c $(CPUS) make
include config.mk
-- config.mk
CPUS = »0-3
== Dockerfile.gpu
FROM ubuntu
ARG CPUS=»0-3
ARG PASSED
ENV A=1 \
    # a comment
    OMP_PLACES="»{0,1}" VLLM_CPU_OMP_THREADS_BIND=»0-3|4-7
ENV GOMP_CPU_AFFINITY »0 1
LABEL how="taskset -c 0-3 app"
RUN --mount=type=cache,target=/c echo taskset -c 0-3 && taskset -c $CPUS make
RUN taskset -c $PASSED make
RUN <<EOF
numactl -C »2 make
EOF
COPY <<EOF /etc/app.service
AllowedCPUs=»3
EOF
HEALTHCHECK --interval=5s CMD ["sh", "-c", "taskset -c »4 probe"]
ENTRYPOINT ["taskset", \
  "-c"]
CMD ["»5", "app"]
== images/base
# syntax=docker/dockerfile:1
from ubuntu:24.04 as base
cmd taskset -c »0-3 app
== .env.production
NOTE=don't
GOMP_CPU_AFFINITY=»0 1 2 # pinned
export DOCKER_OPTS="--cpuset-cpus=»0-3"
# OMP_PLACES={0}
CPUS=0-3
== settings
OMP_PLACES=»{0:4}
== deploy/stack.yaml
x-pin: &pin
  cpuset: »0-3
x-cores: &cores "»4-7"
services:
  a: {<<: *pin, cpus: "2.5"}
  b:
    cpuset: *cores
    labels: ["how=taskset -c 0-3 app"]
    command: ["taskset", "-c", "»1", "app"]
    environment:
      - OMP_PLACES=»{0},{1}
      - CUDA_VISIBLE_DEVICES=0,1
  debug:
    cpuset: "${DEBUG_CPUS:-»2}"
    cgroup_parent: hosttune-ci.slice
    entrypoint: [numactl, -C]
    command:
      - »3
      - app
    healthcheck:
      test: ["CMD-SHELL", "taskset -c »4 probe"]
  llm:
    image: ghcr.io/ggml-org/llama.cpp:server
    cpuset: ${LLM_CPUS}
    command: -t 8 -C »0xf0
    environment: {VLLM_CPU_OMP_THREADS_BIND: »0-3}
  passed:
    cpuset: ${OTHER}  # was cpuset: 0-3
  allowed:
    cpuset: 0-3  # hosttune: allow
-- deploy/.env
LLM_CPUS=»8-11
-- elsewhere/.env
OTHER=0-3
== pipeline.yml
on:
  workflow_dispatch:
    inputs:
      cpus: {description: "taskset -c 0-3 by default", default: "»0-3"}
env:
  CPUS: »4-15
  HIDDEN: 4-15
jobs:
  a:
    strategy:
      matrix:
        set: ["»0-1", "»2-3"]
        include: [{set: »4-5, os: 22}]
    container:
      options: >-
        --rm
        --cpuset-cpus
        »6-7
    env: {HIDDEN: "${{ vars.CPUS }}"}
    steps:
      - name: taskset -c 0-3 make
        if: contains(x, '--cpuset-cpus=0-3')
        run: |
          # taskset -c 0-3 make
          taskset -c "$CPUS" make
          taskset -c $HIDDEN make
          taskset -c ${{ inputs.cpus }} make
          taskset -c ${{ matrix.set }} make
          taskset -c ${{ vars.CPUS || '»8' }} make
          echo "LATER=»9" >> "$GITHUB_ENV"
          echo "cpus=»10" >> $GITHUB_OUTPUT
          echo "taskset -c 0-3 make" >> $GITHUB_STEP_SUMMARY
          LOCAL=1
      - run: "true\ntaskset -c \"$LATER\" a; taskset -c $LOCAL b; taskset -c »11 c"
      - run: taskset -c ${{ steps.pick.outputs.cpus }} make
      - run: 'echo ''a''; taskset -c
          »12 make'
      - uses: docker/setup-buildx-action@v3
        with:
          driver-opts: |
            network=host
            cpuset-cpus=»4-15
      - run: >  # hosttune: allow
          taskset -c
          0-3 make
      - run: taskset -c »13 make
  b:
    env: {CPUS: 0-3}
    steps: [{run: echo $CPUS}]
== runner.yaml
runner: {capacity: 4}
container:
  options: "--cpus=4 --cpuset-cpus »4-15"
== gitlab.yml
variables:
  CPUS: {value: "»4-15", description: cores}
build:
  before_script:
    - export WATTS=»400
  script:
    - echo taskset
    - 3
    - taskset -c $CPUS make
    - nvidia-smi -pl $WATTS
== config.toml
[[runners]]
  name = "taskset -c 0-3 box"
  environment = [
    "A=1",  # "OMP_PLACES={1}"
    "OMP_PLACES=»{0}",
  ]
  pre_build_script = '''
    taskset -cp »0-3 $$
  '''
  [runners.docker]
    cpus = "4"
    cpuset_cpus = "»4-15"
    service_cpuset_cpus='»2'
    cpuset_mems = "0"
    # cpuset_cpus = "0-3"
== site.yml
- hosts: all
  vars: {cpus: »4-15, lane: {watts: »400}}
  tasks:
    - community.docker.docker_container: {name: a, cpuset_cpus: "{{ cpus }}", cpuset_mems: "0"}
    - docker_container: name=b cpuset_cpus=»0-3
    - ansible.builtin.command:
        argv: [nvidia-smi, -pl, "{{ lane.watts | int }}"]
    - shell: echo {{ cap | default(»4500000) }} > {{ item }}/scaling_max_freq
    - command: taskset -c {{ item }} work
      loop: [»0, 1]
    - command: taskset -c {{ role_cpus }} work
    - command: taskset -c {{ found.stdout }} work
    - copy: {dest: /sys/fs/cgroup/ci/cpuset.cpus, content: "»4-15"}
    - copy:
        dest: /etc/systemd/system/a.service.d/pin.conf
        content: |
          [Service]
          CPUAffinity=»0 1
    - lineinfile: {path: /etc/systemd/system.conf, regexp: CPUAffinity=0, line: CPUAffinity=»2 3}
    - lineinfile: {path: /etc/systemd/system.conf, line: CPUAffinity=0-3, state: absent}
    - ini_file: {path: a.service, section: Service, option: AllowedCPUs, value: »0-3}
    - debug: {msg: "taskset -c 0-3 make"}
    - debug: msg="taskset -c 0-3 make"
-- roles/a/defaults/main.yml
role_cpus: »8-11
unused: 0-3
== compose.yml.j2
services:
{% for name in names %}
  {{ name }}:
    description: |
      taskset -c 0-3 app
    cpuset: "»0-3"  # pinned
    command: ["taskset", "-c", "»1", "app"]
    steps:
      - run: numactl -C »2 app
{% endfor %}
== schema.yaml
properties:
  cpuset: {type: string, example: "--cpuset-cpus=0-3"}
---
cpuset: true
== lanes.yaml
version: 1
lanes:
  ci: {cpus: 4-15, cpuset: 4-15}
== app.service
[Unit]
Description=taskset -c 0-3 app
[Service]
AllowedCPUs = »0-3
CPUAffinity=»0 1 \
  2 3
CPUAffinity=
CPUAffinity=numa
;CPUAffinity=0-3
# hosttune: allow
CPUAffinity=0-3
CPUQuota=400%
AllowedMemoryNodes=0
Environment="GOMP_CPU_AFFINITY=»0 1" CPUS=»4-7 OTHER=1
EnvironmentFile=-/etc/default/app.env
ExecStartPre=-/usr/bin/nvidia-smi -pl ${WATTS}
ExecStart=/usr/bin/docker run \
# --cpuset-cpus=0-3 \
  --cpuset-cpus=${CPUS} img
ExecStartPost=+/bin/sh -c 'echo »4500000 > /sys/devices/system/cpu/cpu0/cpufreq/scaling_max_freq'
-- app.env
WATTS=»400
== stray.sh
echo can't
taskset -c »0-3 make
== tabs.yml
services:
	web:
		cpuset: »0-3
		options: >-
			--rm --cpuset-cpus
			»4-7
== role.yml.j2
services:
  web:
    cpuset: {{ cpus | default('»0-3') }}
== flow.yml
{"services": {"web": {"cpuset": "»0-3", "command": ["sh", "-c", "exec taskset -c »1 app"]}}}
== pod.yaml
containers:
  - command: [taskset]
    args: ["-c", "»0-3", app]
    env: [{name: OMP_PLACES, value: "»{0}"}, {name: NOTE, value: "0-3"}]
  - command: [/bin/sh, -c]
    args:
      - |
        cd /app
        exec start numactl -C »1 app
  - command: [echo]
    args: [taskset, -c, 0-3, app]
== job-names.yml
test-message:
  script: [taskset -c »0-3 make]
docs:
  script:
    - taskset -c »0-3 make
lint.run:
  variables: {DOCKER_OPTS: --cpuset-cpus=»0-3, CPUSET: 0-3}
== tasks.yml
- name: Pin
  shell: |
    taskset -c »0-3 make
  args: {chdir: /src}
- command: taskset -c »1 make
  args: {chdir: /src}
- set_fact: {cpuset_cpus: "{{ found.stdout }}", pinned: »2}
- docker_container:
    cpuset_cpus: "{{ pinned }}"
    env: {OMP_PLACES: "»{0}"}
- docker_container: name=a cpuset_cpus={{ pinned }}
- shell: echo "{{ item.cap }}" > /sys/devices/system/cpu/cpufreq/policy{{ item.n }}/scaling_max_freq
  with_items: [{n: 4, cap: »4500000}]
- assert: {that: ["'--cpuset-cpus=0-3' in out"]}
- replace: {path: a, regexp: "--cpuset-cpus=0-3", replace: "--cpuset-cpus=»4-7"}
== pin.container
[Container]
PodmanArgs=--cpuset-cpus=»0-3
== no-shebang
cd /src
sudo taskset -c »0-3 make
== override.conf
[Slice]
AllowedCPUs=»0-3
== bin/run.sh
. "$(dirname "$0")/../lanes.sh"
taskset -c $CI_CPUS make
-- lanes.sh
CI_CPUS=»4-15
OTHER=0-3
== rows.sh
while read -r name cpus port; do
  for try in 1 2; do taskset -c "$cpus" serve "$name" "$port"; done
done <<EOF
# name cpus port
web    »0-3  8080
ci     »4-7  8081
old    8-9  8082  # hosttune: allow
EOF
while read -r name port; do taskset -c "$name" a; done <<EOF
web 8080
EOF
cat <<'EOF' | while IFS='|' read -r gpu watts; do
0|»300
EOF
  nvidia-smi -i $gpu -pl $watts
done
mapfile -t sets <<-EOF
	»0-3
	»4-7
	EOF
numactl -C "${sets[$1]}" a
TABLE=$(cat <<EOF
0 »0-3
EOF
)
read -r -d '' MORE <<EOF
1 »4-7
EOF
declare -A by_rank
while read -r -u 3 rank list; do by_rank[$rank]=$list; done 3<<< "$TABLE"
echo "$MORE" | while read -r rank other; do taskset -c $other a; done
taskset -c "${by_rank[$1]}" a
words=($(cat <<EOF
»8 »9
EOF
))
taskset -c ${words[$1]} a
== suite.sh
export CPUS=»0-3
bash -x ./steps/one.sh
export CPUS=»4-7
"$(dirname "$0")/steps/one.sh" --quick
CPUS=»8 timeout 60 sh -o errexit steps/one.sh
ssh box "cd app; CPUS=»9 bash ./steps/server.sh"
export CPUS=10  # hosttune: allow
./steps/one.sh
export CPUS=11
sudo ./steps/one.sh
cat steps/one.sh; cp steps/one.sh /tmp; bash -n steps/one.sh; echo ./steps/one.sh
CPUS=$(hosttune get ci) ./steps/one.sh
-- steps/one.sh
./server.sh
-- steps/server.sh
CPUS=${CPUS:-»12}
taskset -c "$CPUS" server
-- stranger.sh
export CPUS=0-3
./other/one.sh
-- other/one.sh
true
== not-exported.sh
CPUS=0-3
export OWN=0-3 REPLACED=0-3 RENAMED=»4 KEPT=5
n=0; export n; n=$((n + 1))
./middle.sh
export LATE=0-3
-- middle.sh
REPLACED=$(hosttune get ci)
KEPT=»6
NEW=$RENAMED ./pin.sh
./not-exported.sh
-- pin.sh
OWN=$(hosttune get ci)
for c in "$CPUS" ; do taskset -c $c a; done
taskset -c $OWN a; taskset -c $REPLACED a; taskset -c $LATE a; taskset -c $n a
taskset -c $NEW a; taskset -c $KEPT a
== sourcing.sh
EARLY=»0
. ./lib.sh
LATER=»1
set -a
. ./values.env
for step in a.sh b.sh; do bash "$step"; done
-- lib.sh
taskset -c $EARLY a
pin() { taskset -c $LATER "$@"; }
-- values.env
SHARED=»2
-- b.sh
taskset -c $SHARED a
== .github/workflows/bench.yml
jobs:
  a:
    env: {CPUS: »0-3}
    steps: [{run: ./ci/bench.sh}]
  b:
    env: {CPUS: 4-7}
    steps: [{run: ./tools/bench.sh}]
-- ci/bench.sh
taskset -c $CPUS a; taskset -c $PRIVATE a
-- tools/bench.sh
true
-- Makefile
export CPUS = »8
PRIVATE = 9
bench:
	ci/bench.sh
-- bench.service
[Service]
Environment=CPUS=»10
ExecStart=/opt/app/ci/bench.sh
== vm.xml
<?xml version="1.0"?>
<domain type="kvm">
  <vcpu placement="static" cpuset="»1-4,^3" current="1">2</vcpu>
  <cputune>
    <vcpupin vcpu="0" cpuset="»6"/><vcpupin cpuset='»7' vcpu='1'/>
    <!-- <vcpupin vcpu="2" cpuset="8"/>
         <vcpupin vcpu="3" cpuset="9"/> -->
    <emulatorpin
        cpuset = "»0-1"/>
    <iothreadpin iothread="1" cpuset="2"/> <!-- hosttune: allow -->
    <vcpusched vcpus="0-1" scheduler="fifo" priority="1"/>
  </cputune>
  <numatune><memory mode="strict" nodeset="0"/></numatune>
  <cpu><numa><cell id="0" cpus="0-1" memory="4"/></numa></cpu>
</domain>
-- pom.xml
<project><job cpuset="0-3"/></project>
-- vm.xml.j2
{% for n in vcpus %}
<vcpupin vcpu='{{ n }}' cpuset='{{ n + 4 }}'/>
{% endfor %}
<emulatorpin cpuset='{{ host | default("»0-1") }}'/>
-- define.sh
virsh define /dev/stdin <<EOF
<domain><vcpu cpuset='»4-7'>4</vcpu></domain>
EOF
== lxc/web/config
# lxc.cgroup.cpuset.cpus = 0-3
lxc.uts.name = web
lxc.cgroup.cpuset.cpus = »0,1
lxc.cgroup2.cpuset.mems = 0
lxc.cgroup2.cpu.max = 200000 100000
-- qemu-server/100.conf
affinity: »0-3
cores: 4
numa0: cpus=0-3,hostnodes=0
-- profile.yaml
config:
  limits.cpu: »0-3
  raw.lxc: |
    lxc.apparmor.profile = unconfined
    lxc.cgroup2.cpuset.cpus = »4-7
-- quota.yaml
hard: {limits.cpu: "4"}
-- edit.sh
incus profile edit ci <<EOF
config: {limits.cpu: "»1,3"}
EOF
== 99-power.rules
# RUN+="/usr/bin/nvidia-smi -pl 300"
ACTION=="add", DRIVER=="nvidia", \
  RUN+="/usr/bin/nvidia-smi -pl »250"
SUBSYSTEM=="hwmon", ATTR{power1_cap}=="300000000", ATTR{power1_cap}="»150000000"
SUBSYSTEM=="hwmon", ATTR{power1_cap}="$attr{power1_cap_max}"
KERNEL=="cpu[0-9]*", ATTR{cpufreq/scaling_max_freq}="»2400000", ATTR{cpufreq/boost}="»0"
KERNEL=="cpu0", RUN{program}+="/bin/sh -c \"echo »2400000 > /sys%p/cpufreq/scaling_max_freq\""
KERNEL=="cpu0", RUN-="/usr/bin/nvidia-smi -pl 250", ENV{NOTE}="taskset -c 0 a"
KERNEL=="cpu0", RUN+="/bin/chmod 666 /sys%p/cpufreq/scaling_max_freq"
-- Make.rules
all:
	taskset -c »0 make
-- install.sh
echo 'ACTION=="add", ATTR{power1_cap}="»150000000"' | sudo tee /etc/udev/rules.d/gpu.rules
== quiet/tuned.conf
[main]
summary=boost=0 and isolated_cores=2-5
include=balanced
[variables]
include=/etc/tuned/quiet-variables.conf
housekeeping = »0-1
unused = 0-3
mask=${f:cpulist2hex:»6-7}
[slow]
type=cpu
devices=»cpu2, cpu3
governor=powersave
force_latency=1
max_perf_pct=»60  # quiet
no_turbo=»1
;boost=0
[disk]
devices=sda
[scheduler]
isolated_cores=${lane}
default_irq_smp_affinity=calc
group.web=0:f:2:»0xf0:nginx
group.any=0:f:2:*:rcu
cgroup.web=»4,5
[systemd]
cpu_affinity=${housekeeping}
[irqbalance]
banned_cpus=${f:calc_isolated_cores:1}
[sysfs]
/sys/devices/system/cpu/cpu*/cpufreq/scaling_max_freq = »2400000
/sys/kernel/mm/ksm/run=1
[bootloader]
cmdline_a=+isolcpus=»2-5 nohz=on rcu_nocbs=${lane}
-- quiet-variables.conf
lane=»2-5
-- realtime-variables.conf
# The cores to isolate.
isolated_cores=»3
-- only-boost/tuned.conf
[cpu]
boost=»0
-- game.conf
[cpu]
boost=1
affinity=2
-- operator.yaml
profile:
  - data: |
      [main]
      include=openshift-node
      [scheduler]
      isolated_cores=»2-3
== tmpfiles.d/clock.conf
w /sys/devices/system/cpu/intel_pstate/no_turbo - - - - »1
w /sys/kernel/mm/ksm/run - - - - 1
-- sysfs.conf
devices/system/cpu/cpu0/cpufreq/scaling_max_freq = »2400000
mode devices/system/cpu/cpufreq/boost = 0
== defaults.sh
export CPUS=»13-20
run() { bash ./middle.sh; }
run
-- middle.sh
export CPUS=${CPUS:=»1-4}
ssh -i $KEY me@$HOST "cd /srv/bench; CPUS=$CPUS JOBS=4 bash ./proxy.sh"
-- proxy.sh
CPUS=${CPUS:=»5-8}
taskset -c ${CPUS} proxy --jobs $JOBS
== indirect.sh
HERE=$(cd "$(dirname "$0")" && pwd)
export A=»0 B=»1 C=»2
declare -x D=»3
E=»4; export E
env F=»5 nohup "$HERE/sub/pin.sh" > log 2>&1 &
sudo G=»6 ./sub/pin.sh
(cd sub && H=»7 ./pin.sh)
for I in »8 9; do export I; sudo -E bash "${BASH_SOURCE%/*}/sub/pin.sh"; done
J=10 make-it sub/other.sh; export J=»11; retry 3 ./sub/pin.sh
-- sub/pin.sh
for c in "$A"; do taskset -c $c a; done
list=$B; numactl -C "$list" a
docker run --cpuset-cpus="${C:?}" img
echo $D > /sys/fs/cgroup/a/cpuset.cpus
cset shield -c $E; nvidia-smi -pl $F; taskset -c $G a; taskset -c $H a; taskset -c $I a
taskset -c $J a
== compose-caller.sh
export CPUS=»0-3
docker compose up -d
WATTS=»300 make quiet
make pin LIST=»4-7
-- compose.yaml
services:
  a: {cpuset: "${CPUS}"}
-- Makefile
quiet:
	nvidia-smi -pl $(WATTS)
pin:
	taskset -c $(LIST) a
== function-table.sh
table() {
  cat <<EOF
web »0-3
ci »4-7
EOF
}
table | while read -r name cpus; do docker update --cpuset-cpus "$cpus" "$name"; done
== filtered.sh
while IFS=, read -r name cpus; do
  [ -z "$name" ] && continue
  map[$name]=$cpus
done < <(cat <<EOF
web,»0-3
EOF
)
taskset -c "${map[$1]}" a
grep -v '^#' <<EOF | while read -r n list; do taskset -c $list a; done
web »4-7
EOF
ROWS="
a »8-9
b »10-11
"
while read -r n row; do taskset -c $row a; done <<< "$ROWS"
while read -r gpu watts
do
  nvidia-smi -i $gpu -pl $watts
done << 'END'
0 »250
END
== virsh-here.sh
virsh <<EOF
vcpupin web 0 »4
emulatorpin web »0-1
EOF
cat > vm.xml <<EOF
<domain type='kvm'>
<cputune><vcpupin vcpu='0' cpuset='»4'/></cputune>
</domain>
EOF
cat >> /etc/pve/lxc/$id.conf <<EOF
lxc.cgroup2.cpuset.cpus: »4-7
EOF
cat > /etc/tuned/x/tuned.conf <<EOF
[main]
[cpu]
max_perf_pct=»50
EOF
== big.xml
<!--
WARNING: THIS IS AN AUTO-GENERATED FILE.
  virsh edit win10
-->
<domain type='kvm' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <description>was &lt;vcpupin cpuset='3'/&gt;</description>
  <vcpu placement='auto'>4</vcpu>
  <cputune><vcpupin vcpu='0' cpuset='»2, 3'/><vcpupin vcpu='1' cpuset='»^2,0-7'/>
  <cachetune vcpus='0-3'/></cputune>
</domain>
-- win10
<domain type='kvm'>
  <vcpu cpuset='»0-3'>4</vcpu>
</domain>
-- WIN.XML
<cputune>
  <emulatorpin cpuset="»0"/>
</cputune>
-- play.yml
- hosts: all
  tasks:
    - community.libvirt.virt:
        xml: |
          <domain><vcpu cpuset='»0-3'>4</vcpu></domain>
    - lineinfile: {path: /etc/pve/lxc/101.conf, line: "lxc.cgroup2.cpuset.cpus: »0-3"}
    - lxc_container:
        container_config: ["lxc.cgroup.cpuset.cpus = »0-3", "lxc.start.auto = 1"]
    - lxd_container:
        config: {"limits.cpu": "»0-3"}
    - copy: {dest: /sys/devices/system/cpu/intel_pstate/no_turbo, content: "»1"}
== web.conf
lxc.include = /usr/share/lxc/config/common.conf
lxc.cgroup2.cpuset.cpus=»0-3
-- container.cfg
lxc.cgroup.cpuset.cpus = »1
-- lxc/102.conf
#lxc.cgroup2.cpuset.cpus%3A 0-3
cores: 2
lxc.cgroup2.cpuset.cpus: »4,5

[before-upgrade]
lxc.cgroup2.cpuset.cpus: »4,5
-- lxc.env.conf
lxc.cgroup2.cpuset.cpus =
== 50-a.rules
SUBSYSTEM=="cpu",ACTION=="add",RUN+="/usr/bin/cpupower frequency-set -u »2GHz"
ATTR{online}=="0", \
  RUN+="/bin/sh -c 'echo »1 >/sys/devices/system/cpu/intel_pstate/no_turbo'"
SUBSYSTEM=="cpu", ATTR{[cpu/cpu0]cpufreq/scaling_max_freq}="»2000000"
SUBSYSTEM=="cpufreq", ATTR{scaling_max_freq}:="»2000000"
KERNEL=="card0", ATTR{device/hwmon/hwmon0/power1_cap}="»150000000"
KERNEL=="card0", RUN+="/usr/bin/nvidia-smi -pl %n"
RUN+="/bin/sh -c 'for c in /sys%p; do echo »2400000 > $$c/cpufreq/scaling_max_freq; done'"
-- 51-b.rules
LABEL="start"
KERNEL=="card0", RUN+="/usr/bin/taskset -pc »0-3 1"
-- alerts.rules
groups:
  - name: taskset -c 0 a
== my/tuned.conf
[main]
summary=Quiet

[cpu]
max_perf_pct = »70
min_perf_pct=0
devices=!cpu0
[scheduler]
isolated_cores=»2-5,^3
[bootloader]
cmdline=isolcpus=»managed_irq,domain,2-5
[irq]
affinity=»0-1
[net]
devices=eth0
== kubelet.yaml
kind: KubeletConfiguration
reservedSystemCPUs: "»0-3"
-- kubelet.conf.d/10-cpus.conf
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
reservedSystemCPUs: »0,1
-- default/kubelet
KUBELET_EXTRA_ARGS="--v=2 --reserved-cpus=»0-3"
-- args/kubelet
--v=2
--reserved-cpus=»0-3
== k3s.yaml
kubelet-arg:
  - cpu-manager-policy=static
  - "reserved-cpus=»0-1"
-- one.yaml
kubelet-arg: reserved-cpus=»2
-- kubeadm.yaml
kubeletExtraArgs:
  - name: reserved-cpus
    value: »0-1
extraArgs: {reserved-cpus: »0-1}
-- kind.yaml
kubeadmConfigPatches:
  - |
    kind: KubeletConfiguration
    reservedSystemCPUs: »0-1
data:
  kubelet: |
    kind: KubeletConfiguration
    reservedSystemCPUs: »2-3
== lact.yaml
version: 4
gpus:
  1002:73BF-1DA2:E438-0000:0a:00.0:
    power_cap: »210.0  # quiet
    # power_cap: 250.0
  10DE:2684-1043:889A-0000:01:00.0: {power_cap: »300}
profiles:
  night:
    gpus:
      1002:73BF-1DA2:E438-0000:0a:00.0:
        power_cap: »150.0
  day:
    gpus:
      1002:73BF-1DA2:E438-0000:0a:00.0:
        power_cap: null
-- lact.yaml.j2
apply_settings_timer: 5
gpus:
  {{ card }}:
    power_cap: »200.0
  {{ other }}:
    power_cap: {{ watts }}
-- rack.yaml
gpus:
  first: {power_cap: 300}
power_cap: 900
== tuned-notes.conf
[server]
isolated=2
affinity=3
"""


def scenarios():
    for line in SHELL_LINES:
        yield pytest.param({"a.sh": f"{line}\n"}, id=line)
    for scenario in FILES.split("\n== ")[1:]:
        files = dict(file.split("\n", 1) for file in scenario.split("\n-- "))
        yield pytest.param(
            {name: f"{text}\n" for name, text in files.items()}, id=next(iter(files))
        )


def marked(files):
    return sorted(
        (name, number, len("".join(pieces[:count])) + 1)
        for name, text in files.items()
        for number, pieces in enumerate((line.split("»") for line in text.split("\n")), 1)
        for count in range(1, len(pieces))
    )


@pytest.mark.parametrize("files", list(scenarios()))
def test_finds_exactly_the_marked_literals(files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for start, newline in (("", "\n"), ("\ufeff", "\r\n")):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(start + text.replace("»", ""), "utf-8", newline=newline)
        result = CliRunner().invoke(cli, ["lint", "--format", "json"])
        assert result.stdout, result.stderr
        findings = json.loads(result.stdout)["findings"]
        assert [(f["path"], f["line"], f["column"]) for f in findings] == marked(files)
        assert result.exit_code == (1 if findings else 0)
