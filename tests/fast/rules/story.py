"""The steps that a story is made of. Each acts on the host, tells the model, and is judged."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.machine.ports import Unit
from tests.fast.box import cli
from tests.fast.rules import each_pass, each_write, loans
from tests.fast.rules.config import DOWN_TO, TARGET
from tests.fast.rules.host import AFFINITY, ALL, PEAK, PICKY, Host
from tests.fast.rules.model import Model
from tests.fast.running_daemon import RunningDaemon

COMMANDS = ("apply", "check", "pause", "profile", "recall", "resume", "revert")
UNIT_PINS = {"api.service": "2-3", "cron.service": "1-2"}  # in their own files


class Story:
    def __init__(self, folder, by_hand=False, picky=False, has_target=False):
        self.config_path, self.writes, self.faults = folder / "hosttune.yaml", [], []
        self.write_rules = each_write.RULES
        units = {name: Unit(cpus=CpuSet.parse(pin)) for name, pin in UNIT_PINS.items() if by_hand}
        units |= {PICKY: Unit(affinity=AFFINITY)} if picky else {}
        self.host = Host(self._judge_write, units)
        if by_hand:
            self.host.tune_by_hand()
        self.model = Model(self.host)
        self.start("web", "3-4" if by_hand else "")
        for name in ("db", "ci-1", "misc"):
            self.start(name)
        self.edit({"has_target": has_target})

    def take(self, name=None, *arguments):
        if name:
            getattr(self, name)(*arguments)

    # The config.

    def edit(self, changes):
        """A good edit, which also mends a misspelt key. It names only cards that can take it."""
        model, cards = self.model, "0" if self.host.has_small_card else "all"
        model.config = replace(model.config, **changes, cards=cards)
        model.has_typo = model.is_accepted = False
        self.config_path.write_text(model.config.text())

    def move(self, layout):
        self.edit({"layout": layout})

    def toggle_rule(self, rule):
        config = self.model.config
        self.edit({"rules": config.rules ^ {rule}, "misspelt": config.misspelt - {rule}})

    def misspell_rule(self, rule):
        """Or mends it, the second time."""
        config = self.model.config
        self.edit({"rules": config.rules | {rule}, "misspelt": config.misspelt ^ {rule}})

    def misspell_key(self):
        if self.model.is_accepted:
            self.model.has_typo = True
            self.config_path.write_text(
                self.model.config.text().replace('"exclusive"', '"exclusve"')
            )

    # The world.

    def heat(self, device):
        """Or cools it, the second time."""
        self.model.hot ^= {device}
        self.host.set_celsius(device, 99 if device in self.model.hot else 50)

    def start(self, name, pin=""):
        if self.host.docker_is_up:
            self.host.clock.sleep(1)
            self.model.forget(name)
            self.model.own_pins[name] = CpuSet.parse(pin) if pin else EMPTY
            self.host.start(name, self.model.own_pins[name])

    def remove(self, name):
        if self.host.docker_is_up:
            self.model.forget(name)
            self.host.remove(name)

    def docker(self):
        """Stops it, or starts it again."""
        self.host.set_docker(not self.host.docker_is_up)

    def break_writes(self, target):
        self.host.broken = target

    def hotplug(self, cpu):
        """Takes a CPU offline, or brings back the one that is."""
        is_back = self.host.view().online != ALL
        self.host.set_online(ALL if is_back else ALL - CpuSet([cpu]))
        self.model.has_unseen_hotplug |= is_back and self.model.last_online == ALL

    def reboot(self, with_small_card=False):
        self.host.has_small_card |= with_small_card and self.model.is_accepted
        self.host.clock.sleep(60)
        self.host.reboot()
        self.model.boot()

    def wait_out_the_pause(self):
        self.host.clock.sleep(2 * 86400)
        self.model.paused_at, self.model.released = None, set()

    # The commands.

    def apply(self):
        if self.model.has_typo and not self.model.is_reverted:
            with self._judged():
                code = self._run("apply").exit_code
                if not self.model.paused_at:  # during a pause, `apply` only answers heat
                    self._expect(not self.writes, "a refused config writes nothing")
                    self._expect(code == 2, "a refused config exits 2")
            return
        code = self._whole_pass(lambda: self._run("apply").exit_code)
        with self._judged():
            again = self._run("apply")
            self._expect(again.exit_code == code, f"a second pass exits {code}, as the first did")
            self._expect(not self.writes or self.host.broken, "a second pass writes nothing")
            is_silent = code != 0 or self.model.is_reverted or self.model.paused_at
            is_silent = is_silent or self.model.released or not again.output
            self._expect(is_silent, "a second pass prints nothing")
        if not (self.model.paused_at or self.model.released or self.model.is_reverted):
            needs_daemon = self.model.config.has_target or self.model.config.lends
            passes = code == 0 and not needs_daemon
            self._expect_now((self.check() == 0) == passes, "check agrees with apply")

    def check(self):
        model = self.model
        self.host.clock.sleep(120)
        with self._judged():
            code = self._run("check").exit_code
            self._expect(not self.writes, "check writes nothing")
            self._expect((code == 2) == model.has_typo, "check refuses only a wrong config")
            if code == 0:
                is_paused = model.paused_at or model.released or model.is_reverted
                self._expect(not is_paused, "check does not pass a pause")
                for difference in each_pass.differences(model, self.host.view()):
                    self.faults.append(("check passes only a host that matches", difference))
        return code

    def daemon(self):
        """Starts it for one whole pass."""
        self._start_daemon().stop()

    def daemon_holds(self, *before):
        """After the step `before`, it runs until the target has slowed ci fully, or let it go."""
        self.take(*before)
        model, running = self.model, self._start_daemon()
        running.stop()
        own_cap = model.limits(model.profiles_on() - {TARGET})["ci"] or PEAK
        can_step = model.config.has_target and model.holds("frequency") and own_cap > DOWN_TO
        if not (can_step and model.is_accepted) or model.has_trouble(self.host.view()):
            return
        found = (model.paused_at[cpu] for cpu in model.config.cpus("ci") if model.paused_at)
        if "cpu" not in model.hot and min(found, default=PEAK) < own_cap:
            return  # it would climb only to where the pause found the cap
        model.is_slowed = "cpu" in model.hot

        def hold():
            with self.host.all_cpus_busy():
                for _ in range(45):
                    self.host.clock.sleep(5)
                    running.daemon.keep_targets()
            running.daemon.keeper.stop()
            return 0

        self._command(hold, [each_pass.heat_is_answered, each_pass.the_caps_match])
        lines = (line for _, line in running.log)
        self._expect_now(not any("target)" in line for line in lines), "no step is logged")

    def daemon_lends(self, ending, *change):
        """It lends all it may, until a rise, a kill, a pause, or a pass after `change`."""
        host, model = self.host, self.model
        if not (model.config.lends or model.has_typo):
            self.edit({"lends": True})
        has_both = {loans.BORROWER, loans.SERVER} <= host.containers.keys()
        with loans.daemon_alive(host) if has_both else ExitStack():
            (running := self._start_daemon()).stop()
            unlent, daemon = host.view(), running.daemon
            is_free = not (model.paused_at or model.released or model.is_reverted)
            is_placed = (model.lane_of(loans.BORROWER), model.lane_of(loans.SERVER)) == (
                "ci",
                "prod",
            )
            is_sound = model.is_accepted and not model.has_trouble(unlent)
            if not (model.config.lends and has_both and is_free and is_placed and is_sound):
                return
            self.write_rules = [loans.a_loan_harms_nobody]
            with self._judged():
                loans.look(host, daemon, 12)
                borrowed = host.view().cpus[loans.BORROWER] - unlent.cpus[loans.BORROWER]
                self._expect(borrowed == loans.lendable(model), "all but the spare core is lent")
                if ending == "rise":
                    loans.rise(host, daemon)
                elif ending != "change":
                    self._run(*(["recall"] if ending == "kill" else ["pause", "1d"]))
                self._expect(ending == "change" or host.view() == unlent, "a loan leaves nothing")
                self._expect(not any("loan" in line for _, line in running.log), "it is not logged")
            self.write_rules = each_write.RULES
        self.take(*{"pause": ["pause"], "change": change}.get(ending, ()))
        if ending == "change":
            self.daemon()

    def daemon_hears_of(self, name, *meanwhile):
        """After the step `meanwhile`, a container starts and sets off the daemon's narrow pass."""
        daemon = self._start_daemon()
        self.take(*meanwhile)
        self.start(name)

        def hear():
            daemon.daemon.inbox.put(self.host.containers[name].id)
            daemon.expect("WATCHDOG=1")

        try:
            if self.host.docker_is_up:
                self._command(hear, [partial(each_pass.a_new_container_gets_its_place, name=name)])
        finally:
            daemon.stop()

    def profile(self, action, name):
        model = self.model
        if model.has_typo and (action == "on" or not model.is_accepted):
            return
        model.by_hand.pop(name, None)
        model.by_hand |= {} if action == "auto" else {name: action == "on"}
        code = self._command(lambda: self._run("profile", action, name).exit_code, [])
        self._expect_now(code != 2, "a profile can be switched")
        model.named_before = set()

    def pause(self, release=None):
        model, kinds = self.model, set(release.split(",") if release else ())
        model.released = kinds
        model.paused_at = None if kinds else model.paused_at or self.host.view().limits
        words = ["pause", "1d", *(["--release", release] if release else [])]
        lifted = partial(each_pass.what_is_no_longer_named_is_lifted, kinds=kinds)
        code = self._command(lambda: self._run(*words).exit_code, [lifted])
        self._expect_now(code != 2, "pause always works")
        model.named_before = set()

    def revert(self):
        model = self.model
        model.is_reverted, model.paused_at, model.released = True, None, set()
        rules = [each_pass.revert_goes_back_to_what_was_found, each_pass.exit_3_has_a_reason]
        code = self._command(lambda: self._run("revert").exit_code, rules)
        self._expect_now(code != 2, "revert always works")

    def resume(self):
        model = self.model
        if not (model.paused_at or model.released or model.is_reverted):
            return
        model.is_reverted, model.paused_at, model.released = False, None, set()
        if model.has_typo:
            self._command(lambda: self._run("resume").exit_code, [])
        else:
            self._whole_pass(lambda: self._run("resume").exit_code)

    # Running and judging.

    def _start_daemon(self):
        model, started = self.model, []
        if model.is_reverted or (
            not model.holds("frequency") and (model.is_accepted or not model.has_typo)
        ):
            model.is_slowed = False

        def start():
            started.append(RunningDaemon(self, self.host.machine))
            started[0].expect("WATCHDOG=1")
            # It has no exit code. With nothing in its way, it must do as well as an exit 0.
            return 3 if model.has_trouble(self.host.view()) else 0

        if model.has_typo and not model.is_accepted and not model.is_reverted:
            with self._judged():
                start()
                self._expect(not self.writes, "a boot with a refused config sets nothing")
        else:
            self._whole_pass(start)
        return started[0]

    def _whole_pass(self, run):
        model = self.model
        code = self._command(run, each_pass.AFTER_A_PASS)
        if not (model.is_reverted or model.paused_at):
            model.is_accepted, model.laid_out = True, model.config
            model.last_online, model.has_unseen_hotplug = self.host.view().online, False
        return code

    def _command(self, run, rules):
        self.host.clock.sleep(120)  # a heat profile stays on for a minute at least
        with self._judged():
            before, code = self.host.view(), run()
            after = self.host.view()
            for rule in (*each_pass.AFTER_ANY_COMMAND, *rules):
                name = getattr(rule, "func", rule).__name__
                self.faults += ((name, fault) for fault in rule(self.model, before, after, code))
        self.model.note_pass(after, code)
        return code

    def _run(self, *words):
        with ExitStack() as stack:
            for name in COMMANDS:
                opener = f"hosttune.cli.{name}.open_machine"
                stack.enter_context(patch(opener, lambda _: self.host.machine))
            # With `--machine`, a command that missed the patch still cannot reach the live host.
            recording = () if words == ("recall",) else ("--machine", "no such file")
            result = cli(*words, "-c", self.config_path, *recording)
        self.said = f"`{' '.join(words)}` exited {result.exit_code}:\n{result.output}"
        self.model.output = result.output
        self._expect("Traceback" not in result.output, "no command crashes")
        return result

    def _judge_write(self, what, before, after):
        """It only takes notes, since hosttune would catch an exception."""
        self.writes.append(what)
        for rule in self.write_rules:
            faults = rule(self.model, before, after)
            self.faults += ((rule.__name__, f"after {what}, {fault}") for fault in faults)

    def _expect(self, holds, rule):
        if not holds:
            self.faults.append((rule, "not so"))

    def _expect_now(self, holds, rule):
        self._expect(holds, rule)
        self._fail_on_faults()

    @contextmanager
    def _judged(self):
        self.writes, self.said = [], ""
        self.model.before_command, self.model.output = self.host.view(), ""
        yield
        self._fail_on_faults()

    def _fail_on_faults(self):
        lines = [f"{rule}: {fault}" for rule, fault in self.faults]
        assert not lines, "\n".join([*lines, "The writes:", *self.writes, self.said])
