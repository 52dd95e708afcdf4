"""Faults that the NNIE suite must catch, and lawful variations that it must pass."""

from hil.apis.nnie.sim import Driver
from hil.sim.mutant import crashes_when, does_nothing, fault, refuses_when, result_of, then, tolerates, variation

MUTANTS = (
    fault("nnie-unload-fails", "NNIE-001", refuses_when(Driver, "UnloadModel", lambda *_: True, "BUSY")),
    fault("nnie-flush-does-nothing", "NNIE-001", does_nothing(Driver, "MmzFlushCache")),
    fault("nnie-scores-reversed", "NNIE-002", result_of(Driver, "infer", lambda scores, *_: scores[::-1])),
    fault("nnie-scores-ignore-the-image", "NNIE-002", result_of(Driver, "infer", lambda *_: (0,) * 7 + (4096, 0, 0))),
    fault("nnie-every-score-is-zero", "NNIE-002", result_of(Driver, "infer", lambda scores, *_: (0,) * len(scores))),
    fault(
        "nnie-second-run-is-skipped",
        "NNIE-002",
        result_of(Driver, "images", lambda images, this, _: [] if this.finished else images),
    ),
    fault(
        "nnie-no-segments",
        "NNIE-003",
        result_of(Driver, "LoadModel", lambda _, __, ___, model: setattr(model, "u32NetSegNum", 0)),
    ),
    fault("nnie-task-size-is-zero", "NNIE-004", result_of(Driver, "task_size", lambda *_: 0)),
    fault("nnie-finished-too-early", "NNIE-005", result_of(Driver, "is_finished", lambda *_: True)),
    fault("nnie-never-finishes", "NNIE-005", result_of(Driver, "is_finished", lambda *_: False)),
    fault(
        "nnie-needs-add-task-buffer",
        "NNIE-006",
        refuses_when(Driver, "submit", lambda this, *_: not this.task_buffers, "UNEXIST"),
    ),
    fault("nnie-stride-ignored", "NNIE-007", result_of(Driver, "stride", lambda stride, *_: min(stride, 48))),
    fault(
        "nnie-batch-repeats-first", "NNIE-008", result_of(Driver, "images", lambda images, *_: images[:1] * len(images))
    ),
    fault("nnie-batch-unchecked", "NNIE-008", tolerates(Driver, "check_batch")),
    fault(
        "nnie-full-batch-refused",
        "NNIE-008",
        refuses_when(Driver, "check_batch", lambda _, count: count == 256, "ILLEGAL_PARAM"),
    ),
    fault("nnie-segment-count-unchecked", "NNIE-009", tolerates(Driver, "check_segment_count")),
    fault("nnie-node-count-unchecked", "NNIE-009", tolerates(Driver, "check_counts")),
    fault("nnie-null-crashes", "NNIE-010", crashes_when(Driver, "enter", lambda _, name, first, *__: first is None)),
    fault("nnie-shape-unchecked", "NNIE-011", tolerates(Driver, "check_shape")),
    fault("nnie-alignment-unchecked", "NNIE-011", tolerates(Driver, "check_alignment")),
    fault(
        "nnie-31-task-buffers",
        "NNIE-012",
        refuses_when(Driver, "AddTskBuf", lambda this, _: len(this.task_buffers) == 31, "NOMEM"),
    ),
    fault("nnie-empty-task-buffer-taken", "NNIE-012", tolerates(Driver, "AddTskBuf")),
    fault("nnie-remove-keeps-the-slot", "NNIE-013", does_nothing(Driver, "RemoveTskBuf")),
    fault(
        "nnie-unknown-handle-crashes",
        "NNIE-014",
        crashes_when(Driver, "Query", lambda this, _, handle, *__: handle >= len(this.finished)),
    ),
    fault("nnie-boxes-crash", "NNIE-015", crashes_when(Driver, "ForwardWithBbox", lambda *_: True)),
    fault("nnie-boxes-refused", "NNIE-015", refuses_when(Driver, "ForwardWithBbox", lambda *_: True, "NOT_SURPPORT")),
    fault(
        "nnie-boxes-give-no-output",
        "NNIE-015",
        result_of(Driver, "source_images", lambda images, _, __, control: [] if control.u32NetSegId else images),
    ),
    fault(
        "nnie-task-that-is-not-instant-jams-the-core",
        "NNIE-018",
        result_of(Driver, "is_finished", lambda finished, this, _: finished and not this.not_instant),
    ),
    variation(
        "nnie-query-refuses-unless-instant",
        refuses_when(Driver, "Query", lambda this, _, handle, *__: handle in this.not_instant, "NOT_PERM"),
    ),
    variation(
        "nnie-never-finished-unless-instant",
        result_of(Driver, "is_finished", lambda finished, this, handle: finished and handle not in this.not_instant),
    ),
    variation(
        "nnie-finished-at-once-unless-instant",
        result_of(Driver, "is_finished", lambda finished, this, handle: finished or handle in this.not_instant),
    ),
    variation(
        "nnie-blank-image-scores-zero",
        result_of(Driver, "infer", lambda scores, _, __, image: scores if any(image) else (0,) * len(scores)),
    ),
    variation("nnie-ddr4", nnie_alignment=32),
    variation("nnie-slow-tasks", result_of(Driver, "task_time", lambda *_: 2)),
    variation("nnie-forward-blocks", result_of(Driver, "Forward", lambda _, this, *__: this.process.clock.sleep(1))),
    variation("nnie-unknown-remove-is-ignored", tolerates(Driver, "RemoveTskBuf")),
    variation(
        "nnie-chatters",
        result_of(Driver, "enter", lambda status, this, name, *_: then(this.process.print(name), status)),
    ),
)
