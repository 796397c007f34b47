"""The paper's Figure 4: MGTL against as many rows kept at random, and the sweep over τ."""

from experiments.common import mean, parse
from experiments.sweep import sweep
from experiments.table2 import whole_curve
from mgtl_tf.report.figures import canvas


def main() -> None:
    tasks, args = parse(__doc__)
    for task in tasks:
        figure, (curves, thresholds) = canvas(2)
        for name, runs in task.compare(["mgtl", "random"]).items():
            points = list(whole_curve(runs[0]))
            curves.plot([p.step for p in points], [p.score for p in points], label=name)
            print(f"{task.name}: {name} has test AUC {mean(runs):.4f}")
        curves.set(xlabel="step", ylabel="validation AUC")
        curves.legend()
        sweep(task, "Game.threshold", [0.0, 0.2, 0.5, 0.8], thresholds)
        figure.savefig(args.out / f"figure4-{task.name}.png", dpi=150)


if __name__ == "__main__":
    main()
