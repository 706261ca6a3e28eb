apiVersion: v2
name: cereals
description: Active learning for semantic segmentation. Needs the KubeRay operator, 1.7 or later.
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.29.0-0"
keywords: [active-learning, annotation, ray, segmentation]
