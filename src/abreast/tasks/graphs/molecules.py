"""From SMILES to graphs with OGB's atom and bond features. Helper processes import only this."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Atomic number, chirality, degree, charge, hydrogens, radicals, hybridisation, aromatic, in a ring
ATOM_SIZES = (119, 5, 12, 12, 10, 6, 6, 2, 2)
BOND_SIZES = (5, 6, 2)  # type, stereo, conjugated


def _places(*names: str) -> dict[str, int]:
    return {name: place for place, name in enumerate(names)}


CHIRALITIES = _places("CHI_UNSPECIFIED", "CHI_TETRAHEDRAL_CW", "CHI_TETRAHEDRAL_CCW", "CHI_OTHER")
HYBRIDISATIONS = _places("SP", "SP2", "SP3", "SP3D", "SP3D2")
BOND_TYPES = _places("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")
STEREOS = _places("STEREONONE", "STEREOZ", "STEREOE", "STEREOCIS", "STEREOTRANS", "STEREOANY")


@dataclass(frozen=True)
class Graphs:
    """Some graphs, end to end."""

    node_counts: NDArray[np.int64]  # [graphs]
    edge_counts: NDArray[np.int64]  # [graphs]
    node_features: NDArray[Any]  # [nodes, width]
    edges: NDArray[np.int64]  # [edges, 2] source and target, counted within their graph
    edge_features: NDArray[Any]  # [edges, width]


@dataclass(frozen=True)
class Molecules:
    graphs: Graphs  # one without nodes for each SMILES that has an error
    errors: list[str]  # "" where there is none
    scaffolds: NDArray[np.uint64]  # [graphs] a hash of each Murcko scaffold, if asked for


def featurize(smiles: Sequence[str], with_scaffolds: bool) -> Molecules:
    from rdkit import rdBase

    atoms: list[tuple[int, ...]] = []
    bonds: list[tuple[int, ...]] = []
    counts = np.zeros((2, len(smiles)), np.int64)
    errors, scaffolds = [""] * len(smiles), np.zeros(len(smiles), np.uint64)
    with rdBase.BlockLogs():
        for index, text in enumerate(smiles):
            try:
                molecule = _parsed(text.strip())
                own_atoms, own_bonds = _atoms(molecule), _bonds(molecule)
                scaffolds[index] = _scaffold_hash(molecule) if with_scaffolds else 0
            except (ValueError, RuntimeError) as error:
                errors[index] = " ".join(str(error).split())
                continue
            atoms += own_atoms
            bonds += own_bonds
            counts[:, index] = len(own_atoms), len(own_bonds)
    features = np.array(atoms, np.int64).reshape(-1, len(ATOM_SIZES))
    last = np.array(ATOM_SIZES) - 1  # stands for every value outside a column's range
    features = np.where((features < 0) | (features > last), last, features).astype(np.uint8)
    edges = np.array(bonds, np.int64).reshape(-1, 2 + len(BOND_SIZES))
    graphs = Graphs(counts[0], counts[1], features, edges[:, :2], edges[:, 2:].astype(np.uint8))
    return Molecules(graphs, errors, scaffolds)


def _parsed(text: str) -> Any:
    from rdkit import Chem

    if not text:
        raise ValueError("the SMILES is empty")
    if not (text.isascii() and text.isprintable()):
        raise ValueError("the SMILES has a character that SMILES doesn't use")
    settings: Any = Chem.SmilesParserParams()
    settings.parseName = False  # else "CC O" would pass, as ethane named O
    if (molecule := Chem.MolFromSmiles(text, settings)) is not None:
        return molecule
    settings.sanitize = settings.removeHs = False
    if (unchecked := Chem.MolFromSmiles(text, settings)) is None:
        raise ValueError(f"{text[:40]!r} isn't valid SMILES")
    Chem.SanitizeMol(unchecked)  # raises the reason
    raise ValueError("RDKit rejects this molecule")


def _atoms(molecule: Any) -> list[tuple[int, ...]]:
    return [
        (
            atom.GetAtomicNum() - 1,
            CHIRALITIES.get(atom.GetChiralTag().name, -1),
            atom.GetTotalDegree(),
            atom.GetFormalCharge() + 5,
            atom.GetTotalNumHs(),
            atom.GetNumRadicalElectrons(),
            HYBRIDISATIONS.get(atom.GetHybridization().name, -1),
            atom.GetIsAromatic(),
            atom.IsInRing(),
        )
        for atom in map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))
    ]


def _bonds(molecule: Any) -> list[tuple[int, ...]]:
    """Each bond in both directions: source, target, and its features."""
    edges: list[tuple[int, ...]] = []
    for bond in map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())):
        if (stereo := bond.GetStereo().name) not in STEREOS:
            raise ValueError(f"OGB's bond features have no value for {stereo}")
        kind = BOND_TYPES.get(bond.GetBondType().name, len(BOND_TYPES))
        features = kind, STEREOS[stereo], bond.GetIsConjugated()
        begin, end = bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()
        edges += (begin, end, *features), (end, begin, *features)
    return edges


def _scaffold_hash(molecule: Any) -> int:
    from rdkit import Chem
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    try:
        scaffold = MurckoScaffoldSmiles(mol=molecule, includeChirality=True)
    except RuntimeError:  # cutting off a side chain can leave a double bond's stereo undefined
        Chem.RemoveStereochemistry(molecule)
        scaffold = MurckoScaffoldSmiles(mol=molecule)
    return int.from_bytes(hashlib.blake2b(scaffold.encode(), digest_size=8).digest())
