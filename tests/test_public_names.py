"""The public names. A change here is a change for users, and belongs in the changelog."""

import importlib
import importlib.metadata
import pkgutil

import pytest

import qtorch

PUBLIC = {
    "qtorch": """
        BasisEnhancedBayesNet BasisEnhancedHMM BornConv2d BornLinear BornMachine CapturedStep
        ClassicalShadow ContextualRNN FlippedLayer FourierSurrogate Hermitian IQPBornMachine
        NaturalGradient Noise Probabilities ProjectedFeatures QuantumBoltzmannMachine QuantumLayer
        QuantumRNN ReducedDensity SPSA Samples Variance accelerate boltzmann born circuits kernels
        metric_tensor sequence shadows
    """,
    "qtorch.baselines": """
        BagOfNgrams BoostedTrees ConvFeatures GatedRNN LinearModel OrthogonalRNN Perceptron
        RandomConvolutions WindowTransformer
    """,
    "qtorch.boltzmann": """
        BinaryData CircuitSolver DensityMatrix ExactSolver Fit GibbsEstimate GibbsSolver GibbsState
        LanczosSolver Measured Moments NotConvergedWarning PauliTerms QuantumBoltzmannMachine
        SGDBound Target presets sgd_bound
    """,
    "qtorch.born": """
        Bernoullis BornConv2d BornLinear BornMachine ConditionalBornMachine HardwareEfficientAnsatz
        Hypernetwork IQPBornMachine LayeredNetwork MarkovChains MeanFieldAnsatz Posterior Prediction
        RatioClassifier Spins adapt draw_network free_energy kl_divergence meta_loss mmd model_kl
        predict shared_circuits squared_stein_discrepancy
    """,
    "qtorch.circuits": """
        AmplitudeEncoding AngleEncoding Chain Controlled HardwareEfficient Inverse MeanField OnWires
        PennyLaneLayer Reuploading StronglyEntangling Trotter convergence draw from_pennylane
        from_qasm from_qiskit gradient_variance summary to_qasm to_qiskit
    """,
    "qtorch.data": """
        BitStrings CubeRoots Digits FashionComponents FashionMNIST LabelledSequences PauliRecords
        Retina SentencePairs Series SineTasks Splits SymbolSequences Table
    """,
    "qtorch.kernels": """
        ClassicalKernels FidelityKernel GridEmbedding HeisenbergEmbedding IQPEmbedding
        ProjectedFeatures ProjectedKernel ProjectedTransformer QuantumKernelClassifier
        QuantumKernelRegressor QuantumNystroem RotationEmbedding align effective_dimension
        engineered_labels error_bound flowchart_verdict geometric_difference model_complexity
        nearest_psd quantum_labels reference_gram target_alignment training_difference
    """,
    "qtorch.optim": """
        NaturalGradient SPSA metric_tensor
    """,
    "qtorch.runs": """
        load
    """,
    "qtorch.sequence": """
        BasisEnhancedBayesNet BasisEnhancedHMM BayesNet ContextualRNN FermionCell HMM
        PauliMeasurements QuantumRNN
    """,
    "qtorch.shadows": """
        ClassicalShadow ExactFlip FlippedLayer FourierSeries FourierSurrogate ShadowModel
        UncoveredPauliWarning deploy derandomised_bases export local_paulis shadow_kernel
        shadow_overlaps snapshots_needed
    """,
    "qtorch.studies": "",
    "qtorch.tasks": """
        Audit BayesianClassifier BayesianRegressor CaptureSteps Curve Findings Fitted FlippedTask
        Forecast Generative Hybrid MeasurementTask MetaLearning NaiveForecast NoisySupervised
        ProjectedNetwork RidgeForecast SequenceClassifier SequenceEncoder SequenceReadout Study
        Supervised Task TranslationTask
    """,
}
PRIVATE = {"qtorch.capture", "qtorch.engine", "qtorch.support"}


@pytest.mark.parametrize("package", PUBLIC)
def test_public_names(package):
    module = importlib.import_module(package)
    names = sorted(getattr(module, "__all__", []))
    assert names == PUBLIC[package].split()
    assert [name for name in names if not hasattr(module, name)] == []


def test_every_package_is_listed():
    found = {info.name for info in pkgutil.iter_modules(qtorch.__path__, "qtorch.") if info.ispkg}
    assert found | {"qtorch"} == {*PUBLIC, *PRIVATE}


def test_version_is_the_distributions():
    assert qtorch.__version__ == importlib.metadata.version("qtorch-layers")
