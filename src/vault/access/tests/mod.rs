//! Tests of the questions about access, on estates that are written as manifests.
