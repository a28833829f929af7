"""Decision trees and perceptrons."""
