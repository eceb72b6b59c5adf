"""The network of training_runs.py, for Lightning."""

import lightning
from training_runs import EPOCHS, loss_of, make_network, make_optimizer


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network, self.seen = make_network(), []

    def training_step(self, batch):
        return loss_of(self.network, batch, self.seen)

    def configure_optimizers(self):
        return make_optimizer(self.network)


def make_trainer(**options):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    usual = {"accelerator": "cpu", "max_epochs": EPOCHS, "enable_checkpointing": "callbacks" in options}
    return lightning.Trainer(**quiet | usual | options)
